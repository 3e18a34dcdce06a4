"""The `render` stage: an MP4 for each distinct prompt."""

import collections
from collections.abc import Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from typing import TYPE_CHECKING, Annotated, Any, NamedTuple

import numpy as np
import pyarrow as pa

from ...base.errors import RowError, UserError
from ...base.parts import is_part, part_identity
from ...model.encoders.hub import Model, fetching
from ...storage.keys import digest
from ..engine import residents
from ..engine.dataset import Dataset
from ..engine.demand import Bindings, Demand, Row, Upstream
from ..engine.models import pinned
from ..engine.stage import Result, Stage
from .profiles import profiles
from .sources import Renderer, adapter, source

if TYPE_CHECKING:
    from torch import Tensor

FOLDER = "media/renders"
FRAME_RATE = 8
NOT_FOR_A_CLIP = {"vectors", "batch", "samples", "bank", "folder", "blur"}
"""The settings that do not decide what a generator makes of one prompt and seed."""
_tried: set[str] = set()
"""The variants of users' own sources that have rendered a trial clip in this process."""


def clip_file(key: str) -> str:
    return f"{FOLDER}/{key[:2]}/{key}.mp4"


class Rendered(NamedTuple):
    prompt: str
    file: str
    seed: Annotated[int, pa.int64()]


class Render(Stage[str, Rendered]):
    name = "render"
    needs = ("fuse",)
    output = Rendered
    most_rows = 256
    typical_bytes = 500_000

    def identity(self) -> Any:
        prior = self.settings.prior
        if not prior.is_rendered:
            return None
        if is_part(prior.source):  # It may read any of these settings.
            named = {key: self.model_identity(value) for key, value in prior if key.endswith(("model", "adapter"))}
            return [part_identity("prior.source", prior.source), prior.model_dump(exclude=NOT_FOR_A_CLIP) | named]
        models = [self.model_identity(name, self._revision) for name in self._pipelines()]
        shape = [prior.source != "image" and prior.frames, prior.height, prior.width, prior.steps, prior.guidance]
        if prior.source == "cogvideox":
            models += [
                profiles()[prior.profile].identity,
                (name := adapter(prior)) and self.model_identity(name),
            ]
        return [prior.source, models, shape, prior.seed]

    def family(self) -> str:
        return "renderer"

    def typical_seconds(self) -> float:
        prior = self.settings.prior
        if prior.source != "cogvideox":
            return source(prior).typical_seconds if prior.is_rendered else 0
        profile = profiles()[prior.profile]
        work = profile.passes(prior.steps or 50) / 100 * (prior.frames or 49) / 49
        return source(prior).typical_seconds * max(work, 1 / 15) * (2.2 if "5b" in prior.model.lower() else 1)

    def check(self, data: Dataset | None = None) -> None:
        run, prior = self.settings.run, self.settings.prior
        if is_part(prior.source):
            if data and not run.scheduler and self.variant not in _tried:
                list(self.renderer().render(["A person opens a door."], [0]))
                _tried.add(self.variant)
        elif run.device != "cpu" and not run.scheduler and not residents.gpu_count():
            raise UserError(
                f"prior.source `{prior.source}` needs a GPU and none was found; "
                "set prior.source=storyboard, or run.device=cpu for a tiny model"
            )
        self.check_models()

    def check_models(self) -> list[Model]:
        """They can be had, and can render what the settings ask for."""
        source(self.settings.prior).check(self.settings.prior, self.workspace)
        for name in self._pipelines():
            pinned(self.workspace, name, self._revision).folder("model_index.json")
        return self._models()

    def files(self, key: str) -> list[str]:
        return [clip_file(key)]

    def bind(self, data: Dataset, upstream: Upstream, demand: Demand) -> Bindings:
        if not self.settings.prior.is_rendered:
            return
        keys, prompts = upstream["fuse"].keys, upstream["fuse"].column("prompt")
        for scope in demand.unbound(data.scopes):
            (item, video), key = scope, keys[scope]
            yield scope, demand.unready((item.query.text, video), key) or demand.add(item.subject, prompts[key])

    def compute(self, rows: list[Row[str]]) -> Iterator[Result[Rendered]]:
        prompts = [row.input for row in rows]
        seeds = [int(digest(prompt, self.settings.prior.seed)[:15], 16) for prompt in prompts]
        saving: collections.deque[Future[Result[Rendered]]] = collections.deque()
        with ThreadPoolExecutor(2) as pool:  # A clip is encoded and stored while the GPU renders the next.
            try:
                for row, seed, clip in zip(rows, seeds, self.renderer().render(prompts, seeds), strict=True):
                    saving.append(pool.submit(self._save, row, seed, _to_bytes(clip)))
                    while saving and (saving[0].done() or len(saving) > 4):
                        yield saving.popleft().result()
            except BaseException as error:
                if not isinstance(error, GeneratorExit):
                    yield from (future.result() for future in saving)
                raise
            yield from (future.result() for future in saving)

    def renderer(self) -> Renderer:
        prior = self.settings.prior

        if is_part(prior.source):
            device = residents.device(self.settings)
            return residents.resident(
                "renderer", self.variant, lambda: source(prior).load(prior, self.workspace, device)
            )

        def load() -> Renderer:
            import diffusers
            import transformers

            for library in (diffusers, transformers):
                library.utils.logging.disable_progress_bar()
            with fetching(self._pipelines()[0]):
                return source(prior).load(prior, self.workspace, residents.device(self.settings))

        return residents.resident("renderer", (prior.model_dump_json(exclude={"seed"}), *self._models()), load)

    def _save(self, row: Row, seed: int, frames: np.ndarray | None) -> Result[Rendered]:
        from ...media.write import to_mp4

        if frames is None or np.ptp(frames, axis=(1, 2)).max() <= 1:
            return RowError("blank render", "the frames are blank or not finite")
        self.workspace.write(clip_file(row.key), to_mp4(frames, FRAME_RATE))
        return Rendered(row.input, clip_file(row.key), seed)

    @property
    def _revision(self) -> str:
        """`prior.revision` is that of `prior.model`, which the other sources do not load."""
        return self.settings.prior.revision if self.settings.prior.source == "cogvideox" else "main"

    def _models(self) -> list[Model]:
        models = [pinned(self.workspace, name, self._revision) for name in self._pipelines()]
        return models + ([pinned(self.workspace, name)] if (name := adapter(self.settings.prior)) else [])

    def _pipelines(self) -> list[str]:
        return [getattr(self.settings.prior, name) for name in source(self.settings.prior).models]


def _to_bytes(clip: "Tensor") -> np.ndarray | None:
    return (clip.clamp(0, 1) * 255).round().byte().cpu().numpy() if clip.isfinite().all() else None
