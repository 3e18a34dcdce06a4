"""The encoders that the settings name. Asking for one downloads its files; it is loaded when it is first used."""

from ...model.encoders.picture import PictureEncoder
from ...model.encoders.sentences import SentenceEncoder
from ...storage.workspace import Workspace
from . import devices, residents
from .models import pinned
from .settings import Settings


def picture_encoder(settings: Settings, workspace: Workspace | None = None) -> PictureEncoder:
    model = pinned(workspace, settings.encoder.model, settings.encoder.revision)
    name = (PictureEncoder, model, settings.run.device)
    return residents.resident(residents.LIGHT, name, lambda: PictureEncoder(model, lambda: devices.device(settings)))


def sentence_encoder(settings: Settings, workspace: Workspace | None = None) -> SentenceEncoder:
    model = pinned(workspace, settings.encoder.sentence_model)
    name = (SentenceEncoder, model, settings.run.device)
    return residents.resident(residents.LIGHT, name, lambda: SentenceEncoder(model, lambda: devices.device(settings)))
