"""`model.checkpoint`: the model that a pipeline starts from, and whether it suits the config and its data."""

import dataclasses

from ...base.errors import UserError
from ...storage.workspace import Workspace
from ..engine.config import stated
from ..engine.settings import Recipe, Settings
from .provenance import check_encoders, encoders, recorded_priors
from .saved import Checkpoint, check_code, find_checkpoint

ADJUSTABLE = {
    "dropout",
    "input_dropout",
    "boundary_loss",
    "relevance_loss",
    "contrastive_loss",
    "contrastive_temperature",
    "boundary_threshold",
    "nms_iou",
    "beam_width",
}
"""The settings of training and of decoding, which may change while the weights keep their meaning."""


def starting_checkpoint(settings: Settings, workspace: Workspace) -> Checkpoint | None:
    """The checkpoint decides the network, whatever the preset. Only what is `ADJUSTABLE` can be overridden."""
    if settings.model.checkpoint is None:
        return None
    checkpoint = find_checkpoint(settings.model.checkpoint, workspace)
    check_code(checkpoint, "model.backbone", checkpoint.network.backbone, stated(settings))
    overrides = settings.model.overrides
    for name, value in overrides.items():
        recorded = getattr(checkpoint.network, name)
        if value != recorded and name not in ADJUSTABLE:
            raise UserError(
                f"{checkpoint.origin} was trained with model.{name}={recorded}, not {value}; leave that setting out"
            )
    return dataclasses.replace(checkpoint, network=dataclasses.replace(checkpoint.network, **overrides))


def fine_tuning_recipe(checkpoint: Checkpoint, settings: Settings) -> Recipe:
    """The checkpoint's own recipe, but for what `[train]` states."""
    overrides = settings.train.model_dump(exclude_none=True, exclude={"processes"})
    if "epochs" in overrides:
        overrides["min_steps"] = 0
    return dataclasses.replace(checkpoint.recipe, **overrides)


def check_data(checkpoint: Checkpoint, settings: Settings, workspace: Workspace, foreign: str | None) -> None:
    """Raises unless the model can read the vectors that this config makes."""
    check_encoders(checkpoint, encoders(settings, workspace, foreign))
    if foreign and checkpoint.inputs.prior_like_clips != settings.prior.uses_moments:
        source = recorded_priors(checkpoint)["prior.source"]
        raise UserError(
            f"{checkpoint.origin} was trained with prior.source={source}; with features from {foreign}, "
            f"the vectors of `{settings.prior.source}` cannot stand in for those"
        )
