"""What the rest of the project asks about a prior's source."""

from typing import Any

import numpy as np

from ...base.errors import UserError
from ...storage.workspace import Workspace
from ..engine.runner import Observer, ensure
from ..engine.settings import PriorSettings, Settings
from ..engine.stage import Stage
from .embed_priors import EmbedPriors
from .generators import GENERATORS, adapter_name
from .own import takes_queries
from .render import Render, Request


def check_searchable(prior: PriorSettings) -> None:
    """Raise `UserError` unless a query that belongs to no data set can be given this prior."""
    if prior.source == "retrieved":
        needs = "a data set's annotated moments"
    elif prior.uses_moments:
        needs = "true moments, being a control for experiments"
    elif prior.source == "folder" or takes_queries(prior.source):
        needs = "a query's id in a data set"
    elif prior.sample_count > 1:
        needs = "a data set's other clips to pool its samples"
    else:
        return
    raise UserError(
        f"search cannot make the prior `{prior.source}`, which needs {needs}; "
        "use prior.source=storyboard, or a generator with one sample"
    )


def rendered_prior(prompt: str, settings: Settings, workspace: Workspace) -> np.ndarray:
    """The prior of a query that belongs to no data set. Its clip is rendered unless it is stored."""
    request = Request(prompt)
    render_key = _stored_row(Render(settings, workspace), request.content, request)
    embed = EmbedPriors(settings, workspace)
    prior_key = _stored_row(embed, render_key, render_key)
    return embed.cells([prior_key], "vectors")[prior_key]


def _stored_row(stage: Stage, content: Any, input: Any) -> str:
    subject = "the query"
    keys, failures = ensure(stage, {subject: input}, lambda demand, _: demand.add(subject, content, input), Observer())
    if failures:
        raise UserError(f"{stage.name} failed: {failures[subject].message}")
    return keys[subject]


def provenance(prior: PriorSettings) -> dict[str, Any]:
    """The source, the number of samples, and those other settings that this source reads."""
    names = []
    if prior.source in GENERATORS:
        names += GENERATORS[prior.source].models
    if prior.source in ("cogvideox", "diffusers"):
        names.append("revision")
    if prior.source == "cogvideox":
        names.append("profile")
    if adapter_name(prior):
        names.append("adapter")
    if prior.is_rendered:
        names += ["seed", "frames", "height", "width", "steps", "guidance"]
    if prior.source == "retrieved":
        names.append("timing")
    elif prior.uses_clips or prior.uses_moments:
        names.append("vectors")
    if prior.is_oracle:
        names.append("blur")
    return {"source": prior.source, "samples": prior.sample_count} | {name: getattr(prior, name) for name in names}
