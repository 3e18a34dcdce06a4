"""The `render` stage: an MP4 for each distinct prompt."""

import collections
import dataclasses
from collections.abc import Container, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np
import pyarrow as pa

from ...base.errors import RowError, UserError
from ...model.encoders.hub import check_repository, model_folder, unavailable
from ...storage.keys import digest
from ...storage.tables import open_table
from ..engine import residents
from ..engine.build import Build
from ..engine.stage import Demand, Result, Row, Stage
from .profiles import profiles
from .sources import SOURCES, Renderer, adapter

if TYPE_CHECKING:
    from torch import Tensor

FOLDER = "media/renders"
FRAME_RATE = 8


def clip_file(key: str) -> str:
    return f"{FOLDER}/{key[:2]}/{key}.mp4"


class Render(Stage):
    name = "render"
    needs = ("fuse",)
    columns: ClassVar = {"prompt": pa.string(), "file": pa.string(), "seed": pa.int64()}
    most_rows = 256

    def identity(self) -> Any:
        prior = self.settings.prior
        if not prior.is_rendered:
            return None
        models = [self.model_identity(name, self._revision) for name in self._pipelines()]
        shape = [prior.source != "image" and prior.frames, prior.height, prior.width, prior.steps, prior.guidance]
        if prior.source == "cogvideox":
            models += [
                dataclasses.asdict(profiles()[prior.profile]),
                (name := adapter(prior)) and self.model_identity(name),
            ]
        return [prior.source, models, shape, prior.seed]

    def family(self) -> str:
        return "renderer"

    def typical_seconds(self) -> float:
        prior = self.settings.prior
        if prior.source != "cogvideox":
            return SOURCES[prior.source].typical_seconds if prior.is_rendered else 0
        profile = profiles()[prior.profile]
        work = profile.passes(prior.steps or 50) / 100 * profile.frame_scale**2 * (prior.frames or 49) / 49
        return SOURCES[prior.source].typical_seconds * max(work, 0.025) * (2.2 if "5b" in prior.model.lower() else 1)

    def check(self, build: Build | None = None) -> None:
        run, prior = self.settings.run, self.settings.prior
        if run.device != "cpu" and not run.scheduler and not residents.gpu_count():
            raise UserError(
                f"prior.source `{prior.source}` needs a GPU and none was found; "
                "set prior.source=storyboard, or run.device=cpu for a tiny model"
            )
        for name in self._pipelines():
            model_folder(name, ["model_index.json"], self._revision)
        if name := adapter(prior):
            check_repository(name)

    def missing(self, keys: Iterable[str], stored: Container[str]) -> set[str]:
        keys = set(keys)
        missing = super().missing(keys, stored)
        folders = {key[:2] for key in keys - missing}
        files = {name for folder in folders for name, size in self.workspace.list(f"{FOLDER}/{folder}").items() if size}
        return missing | {key for key in keys if f"{key}.mp4" not in files}

    def bind(self, build: Build, demand: Demand) -> None:
        if not self.settings.prior.is_rendered:
            return
        scopes = [(item, scope) for item in build.items for scope in item.scopes]
        prompts = open_table(self.workspace, "fuse").read((scope.fuse_key for _, scope in scopes), "prompt")
        for item, scope in scopes:
            row = (item.query.text, item.video if scope.name == "video" else None)
            scope.render_key = demand.unready(row, scope.fuse_key) or demand.add(item.subject, prompts[scope.fuse_key])

    def compute(self, rows: list[Row]) -> Iterator[Result]:
        prompts = [row.input for row in rows]
        seeds = [int(digest(prompt, self.settings.prior.seed)[:15], 16) for prompt in prompts]
        saving: collections.deque[Future[Result]] = collections.deque()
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

        def load() -> Renderer:
            import diffusers
            import transformers

            for library in (diffusers, transformers):
                library.utils.logging.disable_progress_bar()
            try:
                return SOURCES[prior.source].load(prior, residents.device(self.settings))
            except OSError as error:
                raise unavailable(self._pipelines()[0], error) from error

        return residents.resident("renderer", prior.model_dump_json(exclude={"seed"}), load)

    def _save(self, row: Row, seed: int, frames: np.ndarray | None) -> Result:
        from ...media.write import to_mp4

        if frames is None or np.ptp(frames, axis=(1, 2)).max() <= 1:
            return RowError("blank render", "the frames are blank or not finite")
        self.workspace.write(clip_file(row.key), to_mp4(frames, FRAME_RATE))
        return {"prompt": row.input, "file": clip_file(row.key), "seed": seed}

    @property
    def _revision(self) -> str:
        """`prior.revision` is that of `prior.model`, which the other sources do not load."""
        return self.settings.prior.revision if self.settings.prior.source == "cogvideox" else "main"

    def _pipelines(self) -> list[str]:
        return [getattr(self.settings.prior, name) for name in SOURCES[self.settings.prior.source].models]


def _to_bytes(clip: "Tensor") -> np.ndarray | None:
    return (clip.clamp(0, 1) * 255).round().byte().cpu().numpy() if clip.isfinite().all() else None
