"""The Retriever that the settings describe."""

from typing import TYPE_CHECKING

from ...model.retrieval.calibration import Calibration
from ...model.retrieval.retriever import Retriever
from ..engine import devices
from ..engine.settings import Settings

if TYPE_CHECKING:
    from ...model.network.moments import MomentModel


def load_retriever(settings: Settings, model: "MomentModel | None" = None) -> Retriever:
    """Without a trained `model`, it is `zero-shot`."""
    if model:
        model = model.eval().to(devices.training_device(settings))
    return Retriever(
        calibration=Calibration.of(settings.encoder.model),
        model=model,
        shortlist=settings.evaluation.shortlist,
        prior_share=settings.model.network.fusion_weight,
    )
