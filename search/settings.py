"""A library's settings: the user's, over the remembered ones, over those of a checkpoint or the library's defaults."""

from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

from ..base.errors import UserError
from ..media.subtitle_files import language_code
from ..storage.workspace import Workspace
from ..tasks.engine.config import Overrides, override, parse_overrides, stated
from ..tasks.engine.settings import DatasetSettings, EncoderSettings, ModelSettings, Settings
from ..tasks.priors.sources import check_searchable

if TYPE_CHECKING:
    from ..model.network.moments import MomentModel
    from .catalog.preferences import Preferences

ENCODER = "timm/ViT-B-16-SigLIP2"
DATASET_NAME = "library"
CHECKPOINT_DECIDES = (
    "encoder.model",
    "encoder.revision",
    "encoder.sentence_model",
    "dataset.clip_seconds",
    "video.sampling",
)
REMEMBERED = (
    *CHECKPOINT_DECIDES,
    "encoder.speech_model",
    "dataset.subtitle_language",
    "video.decoder",
    "video.partial",
)
"""The settings that decide what is indexed. Any other holds for one command."""


@dataclass(frozen=True)
class LibrarySettings:
    settings: Settings
    model: "MomentModel | None"
    """The checkpoint's network."""
    to_remember: dict[str, Any]
    checkpoint: str | None

    @property
    def summary(self) -> dict[str, Any]:
        return self.to_remember | ({"checkpoint": self.checkpoint} if self.checkpoint else {})

    def changes_from(self, preferences: "Preferences") -> list[str]:
        """How these settings differ from the remembered ones, in words."""
        before = dict(preferences.settings or {})
        if preferences.checkpoint:
            before["checkpoint"] = preferences.checkpoint
        now = self.summary
        return [
            f"{key} is {now.get(key, 'the default')} instead of {before.get(key, 'the default')}"
            for key in (*REMEMBERED, "checkpoint")
            if before.get(key) != now.get(key)
        ]


def library_settings(
    workspace: Workspace,
    preferences: "Preferences",
    checkpoint: str | Path | None,
    language: str | None,
    overrides: Overrides,
) -> LibrarySettings:
    """An empty value, as in `encoder.model=`, restores a default. `model.preset=zero-shot` drops the checkpoint."""
    given = {"dataset.subtitle_language": language} if language else {}
    given |= parse_overrides(overrides)
    remembered = dict(preferences.settings or {})
    is_checkpoint_remembered = not checkpoint and given.get("model.preset") != "zero-shot"
    if is_checkpoint_remembered:
        checkpoint = preferences.checkpoint
    elif checkpoint:
        remembered = {key: value for key, value in remembered.items() if key not in CHECKPOINT_DECIDES}

    settings = Settings(dataset=DatasetSettings(name=DATASET_NAME), model=ModelSettings(preset="zero-shot"))
    chosen = remembered | given
    settings = override(settings, {"video.partial": True} | chosen)
    to_remember = {key: value for key, value in stated(settings).items() if key in REMEMBERED and key in chosen}
    if language_code(settings.dataset.subtitle_language) is None:
        raise UserError(f"`{settings.dataset.subtitle_language}` is not a language; give a code such as `en` or `de`")
    if not checkpoint:
        check_searchable(settings.prior)
        return LibrarySettings(_with_defaults(settings), None, to_remember, None)

    from ..tasks.training.checkpoints import adopt_checkpoint

    folder = Path(checkpoint).expanduser()
    try:
        settings, model = adopt_checkpoint(folder, settings, workspace)
    except UserError as error:
        if not is_checkpoint_remembered:
            raise
        advice = "the library remembers this checkpoint, and `index --set model.preset=zero-shot` drops it"
        raise UserError(f"{error}; {advice}") from error
    check_searchable(settings.prior)
    name = folder.absolute() if folder.exists() else folder  # It may be a build's id.
    return LibrarySettings(override(settings, {"model.preset": "default"}), model, to_remember, str(name))


def _with_defaults(settings: Settings) -> Settings:
    if settings.is_trained:
        raise UserError(f"the `{settings.model.preset}` model needs training; give its folder as --checkpoint")
    given = stated(settings)
    defaults = {"encoder.model": ENCODER}
    # The paper's CLIP is sampled as in the pipeline, so that the two share their rows. decord cannot find shots.
    if given.get("encoder.model") != EncoderSettings().model and settings.video.decoder != "decord":
        defaults["video.sampling"] = "shots"
    return override(settings, {key: value for key, value in defaults.items() if key not in given})
