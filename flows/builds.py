"""The flows that build. Each takes a config (a path or a shipped name), a workspace and overrides.

queries ──> decompose ──> score-subtitles ──> fuse ──> render ──> embed-priors ──┐
   │     read-subtitles ────────┘                                                │
   └──────> embed-text (queries, events, subtitles) ─────────────────────────────┼──> train ──> evaluate
videos ───> embed-videos, or import features ────────────────────────────────────┘
"""

from .runs import Config, Overrides, Place, deployed, run_config

PRIORS = ("read-subtitles", "decompose", "score-subtitles", "fuse", "render", "embed-priors")
FEATURES = ("read-subtitles", "decompose", "embed-text", "embed-videos")


@deployed("build-priors")
def build_priors(config: Config, workspace: Place = None, overrides: Overrides = None) -> str:
    """Queries and subtitles to priors. It needs no videos."""
    return run_config(PRIORS, config, workspace, overrides)


@deployed("extract-features")
def extract_features(config: Config, workspace: Place = None, overrides: Overrides = None) -> str:
    """Videos, queries and subtitles to vectors."""
    return run_config(FEATURES, config, workspace, overrides)


@deployed("train")
def train(config: Config, workspace: Place = None, overrides: Overrides = None) -> str:
    """Stored priors and features to a checkpoint."""
    return run_config(["train"], config, workspace, overrides)


@deployed("evaluate")
def evaluate(config: Config, workspace: Place = None, overrides: Overrides = None) -> str:
    """A stored checkpoint to predictions and metrics."""
    return run_config(["evaluate"], config, workspace, overrides)


@deployed("pipeline")
def pipeline(config: Config, workspace: Place = None, overrides: Overrides = None) -> str:
    """Every stage."""
    return run_config([*PRIORS, *FEATURES, "train", "evaluate"], config, workspace, overrides)
