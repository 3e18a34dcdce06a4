"""The pipeline's `read-subtitles` stage."""

from collections.abc import Iterator
from typing import Any

from ..engine.dataset import Dataset, Extracted
from ..engine.demand import Bindings, Demand, Ledger, Upstream
from ..engine.stage import Result
from .lines import Lines, LinesStage
from .read_screen import ReadScreen
from .read_subtitles import ReadSubtitles
from .transcribe import Transcribe

EXTRACTORS = {"speech": Transcribe, "text": ReadScreen}


class DatasetSubtitles(ReadSubtitles):
    """A video's subtitles are a file, the cues themselves, or what `dataset.extract_subtitles` finds in it."""

    def __init__(self, *arguments: Any) -> None:
        super().__init__(*arguments)
        kinds = sorted(set(self.settings.dataset.extract_subtitles))
        self._extractors: list[LinesStage] = [EXTRACTORS[kind](self.settings, self.workspace) for kind in kinds]
        if kinds:
            self.most_rows, self.commit_every_s = Transcribe.most_rows, 0

    def uses_gpu(self) -> bool:
        return any(stage.uses_gpu() for stage in self._extractors)

    def typical_seconds(self) -> float:
        return sum(stage.typical_seconds() for stage in self._extractors) or super().typical_seconds()

    def bind(self, data: Dataset, upstream: Upstream, demand: Demand) -> Bindings:
        variants = [stage.variant for stage in self._extractors]
        for video in demand.unbound(data.videos):
            if isinstance(video.subtitles, Extracted):
                yield video, self.ask_for_file(demand, video.subtitles.video, variants, video.subtitles)
            elif isinstance(video.subtitles, list):
                yield video, demand.add(f"the subtitles of {video.id}", video.subtitles)
            elif video.subtitles:
                yield video, self.ask_for_subtitles(demand, video.subtitles)

    def notes(self, data: Dataset, demand: Demand) -> Iterator[str]:
        durations = {item.video: item.query.duration_s for item in data.items if item.video and item.video.subtitles}
        starts = demand.column("starts_s")
        late = []
        for video, duration_s in durations.items():
            starts_s = starts.get(demand.keys.get(video, ""))
            if duration_s and starts_s and starts_s[0] > duration_s:
                late.append(video.id)
        if late:
            yield f"the subtitles of {len(late)} videos begin after the video's end, such as those of {late[0]}"
        if self._extractors:
            rows = demand.column("damage").items()
            yield from (f"{demand.rows[key].subject}: {damage}" for key, damage in rows if damage)

    def read(self, source: Any) -> Result[Lines]:
        if not isinstance(source, Extracted):
            return super().read(source)
        parts = []
        for stage in self._extractors:
            stage.on_share = self.on_share
            key = stage.ask_for_file(Demand(stage, Ledger()), source.video)
            part = stage.stored([key]).get(key) or stage.read(source.video)
            if not isinstance(part, Lines):
                return part
            parts.append(part)
        lines = [line for part in parts for line in zip(part.texts, part.starts_s, part.ends_s, strict=True)]
        damage = next((part.damage for part in parts if part.damage), None)
        return self.to_row(lines, damage)._replace(origin="extracted")
