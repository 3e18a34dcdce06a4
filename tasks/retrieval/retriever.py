"""The Retriever that the settings describe."""

from typing import TYPE_CHECKING

from ...model.retrieval.calibration import Calibration
from ...model.retrieval.retriever import Retriever
from ..engine import residents
from ..engine.settings import Settings

if TYPE_CHECKING:
    from ...model.network.moments import MomentModel


def load_retriever(settings: Settings, model: "MomentModel | None" = None) -> Retriever:
    """Without a trained `model`, it is `zero-shot`."""
    calibration, trained = Calibration.of(settings.encoder.model), model and model.eval().to(residents.device(settings))
    return Retriever(calibration, trained, settings.evaluation.shortlist, settings.model.network.fusion_weight)
