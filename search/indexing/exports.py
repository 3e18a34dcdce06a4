"""Has `index` make the text encoders' exports, which the first search would otherwise wait for.

A model that cannot be had is no error here. The job or the search that needs it says so.
"""

import contextlib

from ...base.errors import UserError
from ...tasks.engine.encoders import picture_encoder, sentence_encoder
from .stages import Stages


def exporting_picture_model(stages: Stages) -> contextlib.AbstractContextManager[None]:
    """Its text half is exported beside the jobs, none of which uses it."""
    try:
        return picture_encoder(stages.settings, stages.workspace).exporting()
    except UserError:
        return contextlib.nullcontext()


def finish_exporting_sentence_model(stages: Stages) -> None:
    """The first job that embedded a line has started this export, unless the lines were stored before."""
    with contextlib.suppress(UserError):
        sentence_encoder(stages.settings, stages.workspace).finish_export()
