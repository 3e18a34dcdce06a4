"""The flows that build. Each takes a config (a path or a shipped name), a workspace and overrides.

queries ──> decompose ──> score-subtitles ──> fuse ──> render ──> embed-priors ──┐
   │     read-subtitles ────────┘                                                │
   └──────> embed-text (queries, events, subtitles) ─────────────────────────────┼──> train ──> evaluate
videos ───> embed-videos, or import features ────────────────────────────────────┘
"""

from .runs import Config, Name, Overrides, Place, RetryFailed, deployed, run_config

PRIORS = ("read-subtitles", "decompose", "score-subtitles", "fuse", "render", "embed-priors")
FEATURES = ("read-subtitles", "decompose", "embed-text", "embed-videos")


@deployed("build-priors")
def build_priors(
    config: Config,
    workspace: Place = None,
    overrides: Overrides = None,
    name: Name = None,
    retry_failed: RetryFailed = False,
) -> str:
    """Queries and subtitles to priors. It needs no videos."""
    return run_config(PRIORS, config, workspace, overrides, name, retry_failed)


@deployed("extract-features")
def extract_features(
    config: Config,
    workspace: Place = None,
    overrides: Overrides = None,
    name: Name = None,
    retry_failed: RetryFailed = False,
) -> str:
    """Videos, queries and subtitles to vectors."""
    return run_config(FEATURES, config, workspace, overrides, name, retry_failed)


@deployed("train")
def train(
    config: Config,
    workspace: Place = None,
    overrides: Overrides = None,
    name: Name = None,
    retry_failed: RetryFailed = False,
) -> str:
    """Stored priors and features to a checkpoint."""
    return run_config(["pool-priors", "train"], config, workspace, overrides, name, retry_failed)


@deployed("evaluate")
def evaluate(
    config: Config,
    workspace: Place = None,
    overrides: Overrides = None,
    name: Name = None,
    retry_failed: RetryFailed = False,
) -> str:
    """A stored checkpoint to predictions and metrics."""
    return run_config(["evaluate"], config, workspace, overrides, name, retry_failed)


@deployed("pipeline")
def pipeline(
    config: Config,
    workspace: Place = None,
    overrides: Overrides = None,
    name: Name = None,
    retry_failed: RetryFailed = False,
) -> str:
    """Every stage."""
    return run_config(
        [*PRIORS, *FEATURES, "pool-priors", "train", "evaluate"], config, workspace, overrides, name, retry_failed
    )
