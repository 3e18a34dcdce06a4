"""What a checkpoint records about the making of its inputs, and how that compares with another config."""

from typing import Any, NamedTuple

from ...base.errors import UserError
from ...storage.workspace import Workspace
from ..engine.models import pinned
from ..engine.settings import Settings
from ..language.prompts import load_prompts
from ..priors.sources import provenance
from ..text.embed_text import EmbedText
from .saved import Checkpoint, reading


class Encoder(NamedTuple):
    name: str
    identity: Any
    """A hub model's name and revision, or the hash of a local folder."""
    commit: str | None = None
    """None for a local folder, and in a checkpoint of format 1."""

    def is_same(self, other: "Encoder") -> bool:
        if self.commit and other.commit:
            return self.commit == other.commit
        return self.identity == other.identity

    def __str__(self) -> str:
        return f"{self.name.partition('@')[0]}@{self.commit}" if self.commit else self.name


def encoders(settings: Settings, workspace: Workspace, foreign: str | None = None) -> dict[str, Encoder]:
    """What makes the vectors of `clips`, `text` and `subtitles`. `foreign` names the maker of imported features."""
    stage = EmbedText(settings, workspace)

    def described(name: str, revision: str = "main") -> Encoder:
        return Encoder(name, stage.model_identity(name, revision), pinned(workspace, name, revision).commit)

    text = described(settings.encoder.model, settings.encoder.revision)
    clips = Encoder(foreign, foreign) if foreign else text
    return {"clips": clips, "text": text, "subtitles": described(settings.encoder.sentence_model)}


def recorded_encoders(checkpoint: Checkpoint) -> dict[str, Encoder]:
    with reading(checkpoint.origin):
        return {role: Encoder(**checkpoint.about["encoders"][role]) for role in ("clips", "text", "subtitles")}


def check_encoders(checkpoint: Checkpoint, in_use: dict[str, Encoder]) -> None:
    """Another encoder's vectors mean nothing to a network, even if they have the same width."""
    for role, recorded in recorded_encoders(checkpoint).items():
        if not recorded.is_same(in_use[role]):
            raise UserError(f"{checkpoint.origin} was trained with {recorded} for {role}, not {in_use[role]}")


def prior_provenance(settings: Settings) -> dict[str, Any]:
    """The settings behind the priors, as `section.key`, and the text of each prompt behind them, as `name.txt`."""
    language = settings.language
    names = ["backend", "decompose"]
    prompts = []
    if language.backend == "server":
        names += ["model", "revision"]
        prompts += ["decompose"]
    if settings.prior.is_rendered:
        names += ["match_subtitles", "top_k", "threshold"]
        prompts += ["relevance", "fuse", "render"] if language.backend == "server" else ["narrative", "render"]
    texts = load_prompts(language.prompts)
    recorded = {f"prior.{name}": value for name, value in provenance(settings.prior).items()}
    recorded |= {f"language.{name}": getattr(language, name) for name in names}
    return recorded | {f"{name}.txt": texts[name] for name in prompts}


def recorded_priors(checkpoint: Checkpoint) -> dict[str, Any]:
    """Like `prior_provenance`. A checkpoint of format 1 or 2 records only the source."""
    with reading(checkpoint.origin):
        return checkpoint.about.get("priors", {}) | {"prior.source": checkpoint.about["prior"]}


def note_on_priors(checkpoint: Checkpoint, settings: Settings) -> str | None:
    """A line on how the priors of `settings` differ from those that the model learned from, if they do."""
    recorded, in_use = recorded_priors(checkpoint), prior_provenance(settings)
    changes = [
        f"another {key}" if key.endswith(".txt") else f"{key}={value} (now {in_use[key]})"
        for key, value in recorded.items()
        if in_use.get(key, value) != value
    ]
    if not changes:
        return None
    return f"{checkpoint.origin} was trained on other priors, so it may answer less well: {', '.join(changes)}"
