"""The `render` stage: an MP4 for each sample of each distinct prompt."""

import collections
import functools
from collections.abc import Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from typing import TYPE_CHECKING, Annotated, Any, NamedTuple

import numpy as np
import pyarrow as pa

from ...base.errors import RowError, UserError
from ...base.parts import is_part, part_identity
from ...model.encoders.hub import Model, fetching
from ...storage.keys import digest
from ..engine import devices, residents
from ..engine.dataset import Dataset, Item
from ..engine.demand import Bindings, Demand, Row, Upstream
from ..engine.models import pinned
from ..engine.stage import Result, Stage
from .generators import GENERATORS, adapter_name, pipelines, profile_of
from .own import TRIAL_PROMPT, OwnRenderer, QueryInfo, takes_queries
from .profiles import profiles
from .samples import bind_samples

if TYPE_CHECKING:
    from torch import Tensor

FOLDER = "media/renders"
FRAME_RATE = 8
"""Of the stored MP4s. It is not in the key, since a prior takes evenly spaced frames at any rate."""
MOST_UNSAVED = 4
"""Rendering waits once so many clips are still being encoded."""
NOT_FOR_A_CLIP = {"vectors", "batch", "samples", "folder", "bank", "timing", "blur"}
"""The settings that do not decide what a generator makes of one prompt and seed."""

_tried: set[str] = set()
"""The variants of users' own sources that have rendered a trial clip in this process."""


def clip_file(key: str) -> str:
    return f"{FOLDER}/{key[:2]}/{key}.mp4"


class Request(NamedTuple):
    """One clip to render."""

    prompt: str
    sample: int = 0
    query: QueryInfo | None = None
    """Only for a user's source that asks for it. Otherwise queries with the same prompt share their clips."""

    @property
    def content(self) -> Any:
        """What its key hashes. That of a first sample is the prompt alone, as it has been in every release."""
        if self.query:
            return [self.prompt, *self.query]
        return [self.prompt, self.sample] if self.sample else self.prompt

    def seed(self, prior_seed: int) -> int:
        content = [self.prompt, prior_seed, self.sample] if self.sample else [self.prompt, prior_seed]
        return int(digest(*content)[:15], 16)


class Rendered(NamedTuple):
    prompt: str
    file: str
    seed: Annotated[int, pa.int64()]


class Render(Stage[Request, Rendered]):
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
        models = [self.model_identity(name, revision) for name, revision in pipelines(prior)]
        if prior.source == "cogvideox":
            adapter = adapter_name(prior)
            models.append(profile_of(self.settings, self.workspace).identity)
            models.append(self.model_identity(adapter) if adapter else None)
        frames = False if prior.source == "image" else prior.frames
        return [prior.source, models, [frames, prior.height, prior.width, prior.steps, prior.guidance], prior.seed]

    def family(self) -> str:
        return "renderer"

    def typical_seconds(self) -> float:
        prior = self.settings.prior
        if prior.source not in GENERATORS:
            return 1 if prior.is_rendered else 0
        seconds = GENERATORS[prior.source].typical_seconds
        if prior.source == "cogvideox":
            share_of_work = profiles()[prior.profile].passes(prior.steps or 50) / 100 * (prior.frames or 49) / 49
            seconds *= max(share_of_work, 1 / 15)  # Decoding takes its time, however few the steps.
            if "5b" in prior.model.lower():
                seconds *= 2.2
        return seconds

    def check(self, data: Dataset | None = None) -> None:
        run, prior = self.settings.run, self.settings.prior
        if is_part(prior.source):
            if data and not run.scheduler and self.variant not in _tried:
                list(self.clips([self.request(TRIAL_PROMPT, 0, data.items[0])]))
                _tried.add(self.variant)
            return
        if run.device == "auto" and not run.scheduler and not devices.gpu_count():
            raise UserError(
                f"prior.source `{prior.source}` needs a GPU and none was found; "
                "set prior.source=storyboard or retrieved, or run.device=cpu for a tiny model"
            )
        self.check_models()

    def check_models(self) -> list[Model]:
        """The source's models. Raises `UserError` if one cannot be downloaded, or cannot render these settings."""
        prior = self.settings.prior
        if prior.source in GENERATORS:
            GENERATORS[prior.source].check(prior, self.workspace)
        return self._models()

    def files(self, key: str) -> list[str]:
        return [clip_file(key)]

    def bind(self, data: Dataset, upstream: Upstream, demand: Demand) -> Bindings:
        if not self.settings.prior.is_rendered:
            return
        fused, samples = upstream["fuse"], range(self.settings.prior.sample_count)
        prompts = fused.column("prompt")
        for scope in demand.unbound(data.scopes):
            keys = []
            for sample in samples:
                key = demand.unready((scope.item.query.text, scope.video, sample), fused.keys[scope])
                if not key:
                    request = self.request(prompts[fused.keys[scope]], sample, scope.item)
                    key = demand.add(scope.item.subject, request.content, request)
                keys.append(key)
            yield scope, bind_samples(demand, scope, keys)

    def request(self, prompt: str, sample: int, item: Item) -> Request:
        if self._takes_queries:
            return Request(prompt, sample, QueryInfo(item.split, item.query.id, item.query.text, sample))
        return Request(prompt, sample)

    def compute(self, rows: list[Row[Request]]) -> Iterator[Result[Rendered]]:
        saving: collections.deque[Future[Result[Rendered]]] = collections.deque()
        with ThreadPoolExecutor(2) as pool:  # A clip is encoded and stored while the GPU renders the next.
            try:
                for row, clip in zip(rows, self.clips([row.input for row in rows]), strict=True):
                    saving.append(pool.submit(self._save, row, _to_bytes(clip)))
                    while saving and (saving[0].done() or len(saving) > MOST_UNSAVED):
                        yield saving.popleft().result()
            except (Exception, KeyboardInterrupt):  # The clips that are finished are kept.
                yield from (future.result() for future in saving)
                raise
            yield from (future.result() for future in saving)

    def clips(self, requests: list[Request]) -> Iterator["Tensor"]:
        prompts = [request.prompt for request in requests]
        seeds = [request.seed(self.settings.prior.seed) for request in requests]
        if self._takes_queries:
            return self.renderer().render(prompts, seeds, [request.query for request in requests])
        return self.renderer().render(prompts, seeds)

    def renderer(self) -> Any:
        """A `generators.Renderer`, loaded once in this process."""
        name = (self.variant, self.settings.prior.batch, self.settings.run.device, *self._models())
        return residents.resident("renderer", name, self._load)

    def _load(self) -> Any:
        prior, device = self.settings.prior, devices.device(self.settings)
        if is_part(prior.source):
            return OwnRenderer(prior, device)
        import diffusers
        import transformers

        for library in (diffusers, transformers):
            library.utils.logging.disable_progress_bar()
        with fetching(self._models()[0].name):
            return GENERATORS[prior.source].load(self.settings, self.workspace, device)

    def _save(self, row: Row[Request], frames: np.ndarray | None) -> Result[Rendered]:
        from ...media.write import to_mp4

        if frames is None or np.ptp(frames, axis=(1, 2)).max() <= 1:
            return RowError("blank render", "the frames are blank or not finite")
        self.workspace.write(clip_file(row.key), to_mp4(frames, FRAME_RATE))
        return Rendered(row.input.prompt, clip_file(row.key), row.input.seed(self.settings.prior.seed))

    @functools.cached_property
    def _takes_queries(self) -> bool:
        return takes_queries(self.settings.prior.source)

    def _models(self) -> list[Model]:
        prior = self.settings.prior
        models = [pinned(self.workspace, name, revision) for name, revision in pipelines(prior)]
        if adapter := adapter_name(prior):
            models.append(pinned(self.workspace, adapter))
        return models


def _to_bytes(clip: "Tensor") -> np.ndarray | None:
    """None if any value is not finite."""
    if not clip.isfinite().all():
        return None
    return (clip.clamp(0, 1) * 255).round().byte().cpu().numpy()
