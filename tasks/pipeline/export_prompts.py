"""Lists the clips that the source `folder` looks for, each with the prompt to make it from."""

import json
from pathlib import Path

from ...base.errors import UserError
from ...storage.outputs import Outputs
from ...storage.workspace import Workspace
from ..engine.runner import Observer
from ..engine.settings import Settings
from ..priors.folder import clip_name
from ..priors.render import Request
from . import graph
from .run import Pipeline

KIND = "a file of prompts"
SEEDS = 2**31
"""Seeds lie below this, which every generator accepts."""


def export_prompts(settings: Settings, workspace: Workspace, out: Path, limit: int | None, observer: Observer) -> int:
    """Write a line of JSON for each sample of each query, and return their number."""
    outputs = Outputs(workspace, KIND)
    outputs.check(out)
    pipeline = Pipeline(settings, workspace, graph.choose(until="fuse"), limit=limit, kind="pilot")
    pipeline.check()
    if problem := pipeline.run(observer=observer).problem:
        raise UserError(problem)

    fused = pipeline.bound["fuse"]
    prompts = fused.column("prompt")
    scopes = [scope for scope in pipeline.data.scopes if fused.keys[scope] in prompts]
    if left_out := len(pipeline.data.scopes) - len(scopes):
        observer.note(f"{left_out} prompts could not be made, and are left out")
    lines = []
    for scope in scopes:
        for sample in range(settings.prior.samples or 1):
            request = Request(prompts[fused.keys[scope]], sample)
            line = {
                "file": f"{clip_name(scope, sample)}.mp4",
                "prompt": request.prompt,
                "seed": request.seed(settings.prior.seed) % SEEDS,
                "split": scope.item.split,
                "query_id": scope.item.query.id,
                "sample": sample,
            }
            lines.append(json.dumps(line) + "\n")
    outputs.write(out, "".join(lines).encode())
    return len(lines)
