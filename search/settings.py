"""A library's settings: the user's, over those of a checkpoint or else the library's own defaults."""

from pathlib import Path
from typing import TYPE_CHECKING

from ..base.errors import UserError
from ..media.subtitle_files import language_code
from ..storage.workspace import Workspace
from ..tasks.engine.config import Overrides, override, stated
from ..tasks.engine.settings import DatasetSettings, EncoderSettings, ModelSettings, Settings

if TYPE_CHECKING:
    from ..model.network.moments import MomentModel

ENCODER = "timm/ViT-B-16-SigLIP2"


def library_settings(
    workspace: Workspace, checkpoint: str | Path | None, language: str | None, overrides: Overrides
) -> tuple[Settings, "MomentModel | None"]:
    settings = Settings(dataset=DatasetSettings(name="library"), model=ModelSettings(preset="zero-shot"))
    settings = override(override(settings, {"dataset.subtitle_language": language, "video.partial": True}), overrides)
    if language_code(wanted := settings.dataset.subtitle_language) is None:
        raise UserError(f"`{wanted}` is not a language; give a code such as `en` or `de`")
    if checkpoint:
        from ..tasks.training.checkpoints import adopt_checkpoint

        settings, model = adopt_checkpoint(Path(checkpoint).expanduser(), settings, workspace)
        return override(settings, {"model.preset": "default"}), model
    if settings.is_trained:
        raise UserError(f"the `{settings.model.preset}` model needs training; give its folder as --checkpoint")
    defaults = {"encoder.model": ENCODER, "video.sampling": "shots"}
    # The paper's CLIP is sampled as in the pipeline, so that the two share their rows. decord cannot find shots.
    if stated(settings).get("encoder.model") == EncoderSettings().model or settings.video.decoder == "decord":
        del defaults["video.sampling"]
    return override(settings, {key: value for key, value in defaults.items() if key not in stated(settings)}), None
