"""The Retriever that the settings describe."""

from ...model.network.config import Inputs
from ...model.network.moments import MomentModel
from ...model.retrieval.retriever import Retriever
from ...storage.workspace import Workspace
from ..engine import residents
from ..engine.encoders import picture_encoder
from ..engine.settings import Settings


def load_retriever(settings: Settings, workspace: Workspace, model: MomentModel | None = None) -> Retriever:
    """Without a trained `model`, it is `zero-shot`."""
    if model is None:
        width = picture_encoder(settings, workspace).width
        model = MomentModel(settings.model.network, Inputs(width, width, 0, True, settings.dataset.clip_seconds))
    return Retriever(model.eval().to(residents.device(settings)), settings.evaluation.shortlist)
