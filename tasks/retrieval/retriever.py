"""The Retriever that the settings describe."""

from ...model.network.config import Inputs
from ...model.network.moments import MomentModel
from ...model.retrieval.retriever import Retriever
from ..engine import residents
from ..engine.encoders import clip_width
from ..engine.settings import Settings


def load_retriever(settings: Settings, model: MomentModel | None = None) -> Retriever:
    """Without a trained `model`, it is `zero-shot`."""
    if model is None:
        width = clip_width(settings)
        model = MomentModel(settings.model.network, Inputs(width, width, 0, True, settings.dataset.clip_seconds))
    return Retriever(model.eval().to(residents.device(settings)), settings.evaluation.shortlist)
