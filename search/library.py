"""Search over a user's videos."""

import threading
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

import platformdirs

from ..base.errors import UserError
from ..model.retrieval.hits import EVIDENCE, Moment, TimedText
from ..storage.catalog import Presence
from ..storage.workspace import Workspace
from ..tasks.engine.config import Overrides
from .exporting import export_clips, from_header
from .filters import Date, Filter, absolute, video_filter
from .holdings import Holdings
from .question import check_evidence, check_question, check_top
from .results import Hit
from .settings import library_settings
from .snapshot import Snapshot

if TYPE_CHECKING:
    from ..model.retrieval.retriever import Retriever
    from .timeline import Cut


def default_workspace() -> Path:
    return platformdirs.user_cache_path("mamba-vmr") / "library"


class Library(Holdings):
    """Results come only from the paths given to this object or, without any, from the remembered folders."""

    def __init__(
        self,
        workspace: str | Path | None = None,
        *,
        checkpoint: str | Path | None = None,
        language: str | None = None,
        transcribe: bool = False,
        overrides: Overrides = (),
    ) -> None:
        """The index lies in `workspace`, by default in `MAMBA_VMR_WORKSPACE` or the user's cache folder."""
        place = Workspace.chosen(workspace, default_workspace())
        settings, self._model = library_settings(place, checkpoint, language, overrides)
        super().__init__(settings, place, transcribe)
        self._retriever: Retriever | None = None
        self._searching = threading.RLock()

    def search(
        self,
        query: str,
        top: int = 5,
        like: str | Path | None = None,
        *,
        in_: str | Iterable[str] = EVIDENCE,
        all: bool = False,
        folders: str | Path | Iterable[str | Path] = (),
        after: Date | None = None,
        before: Date | None = None,
        exclude: str | Iterable[str] = (),
    ) -> list[Hit]:
        """The `top` best moments or, with `all`, every good one. `like` is a picture or a clip to go by."""
        example = Path(like).expanduser() if like else None
        query, evidence, top = check_question(query, example), check_evidence(in_), check_top(top)
        passes = video_filter(folders, after, before, exclude)
        if self._snapshot is None and not self._follower:
            self.add()
        tries = 3
        while True:
            is_whole = self._load(snapshot := self._latest())
            moments = self._find(snapshot, query, example, top, evidence, all, passes) if is_whole else []
            current = [moment for moment in moments if snapshot.is_current(moment.video)]
            if (is_whole and len(current) == len(moments)) or not (tries := tries - 1):
                return [snapshot.hit(moment, passes) for moment in current]
            self._refresh()

    @property
    def calibrated(self) -> bool:
        """Whether scores are chances. With an encoder that has no calibration, they only rank."""
        return self._loaded_retriever().calibrated

    def warm(self) -> None:
        """Load all that a search needs, so that the first is as quick as the rest."""
        from ..tasks.retrieval.asking import ask

        with self._searching:
            ask("a first query, and it loads the models", None, True, self.settings, self.workspace)
            self._loaded_retriever()

    def video(self, video_id: str) -> Path:
        """The file of a hit's `video_id`, wherever it is now."""
        for is_last_try in (False, True):
            snapshot = self._latest()
            if (number := snapshot.number(video_id)) is None:
                break
            for file, _ in snapshot.videos[number]:
                if file.is_unchanged():
                    return file.place
                if file.presence == Presence.OFFLINE:
                    raise UserError(f"{file.place.name} is offline; connect the drive that holds {file.place.parent}")
            if not is_last_try:
                self._refresh()
        raise UserError("this video has been deleted, moved or replaced; search again")

    def duration(self, video_id: str) -> float:
        """In seconds, as far as it has been indexed."""
        number = (snapshot := self._latest()).number(video_id)
        return 0.0 if number is None else snapshot.videos[number][0][1].duration_s

    def transcript(self, video: str | Path) -> list[TimedText]:
        """The lines that are searched as its speech: its subtitles, or what was heard."""
        snapshot = self._latest()
        _, record = snapshot.entries.get(bytes(absolute(video)), (None, None))
        if record is None or record.content not in snapshot.numbers or not self._load(snapshot):
            raise UserError(f"{video} is not indexed")
        return snapshot.lines(snapshot.numbers[record.content])

    def export(self, hits: Sequence[Hit], folder: str | Path) -> list[Path]:
        """Cut each hit into an MP4 in `folder`. No existing file is replaced."""
        return export_clips(hits, Path(folder).expanduser())

    def timeline(self, hits: Sequence[Hit], file: str | Path, handles_s: float = 0.0) -> None:
        """Write the hits as `.otio`, `.fcpxml`, `.xml`, `.edl` or `.csv`, with clips that point at their masters."""
        from .timeline import write_timeline

        cuts = [self.cut(h.video_id, h.start_s, h.end_s, ", then ".join(e.text for e in h.events)) for h in hits]
        write_timeline(cuts, Path(file).expanduser(), self.workspace, handles_s)

    def cut(self, video_id: str, start_s: float, end_s: float, name: str = "") -> "Cut":
        """A stretch of a video for a timeline. The video may be offline."""
        from .timeline import Cut

        snapshot = self._latest()
        number, header = snapshot.number(video_id), self._catalog.header(video_id)
        file = None if number is None else snapshot.videos[number][0][0]
        path = file.place if file and file.presence == Presence.OFFLINE else self.video(video_id)
        return Cut(path, start_s, end_s, name, from_header(header) if header else None)

    def _find(
        self,
        snapshot: Snapshot,
        query: str,
        like: Path | None,
        top: int,
        evidence: Sequence[str],
        every: bool,
        passes: Filter | None,
    ) -> list[Moment]:
        import numpy as np

        from ..tasks.retrieval.asking import ask

        within = np.array(snapshot.within(passes), bool) if passes else None
        if not snapshot.videos or (within is not None and not within.any()):
            return []
        index = snapshot.index
        with self._searching:
            question = ask(query, like, bool(index.speech or index.text), self.settings, self.workspace)
            return self._loaded_retriever().search(index, question, top, within=within, evidence=evidence, every=every)

    def _loaded_retriever(self) -> "Retriever":
        from ..tasks.retrieval.retriever import load_retriever

        with self._searching:
            self._retriever = self._retriever or load_retriever(self.settings, self._model)
            return self._retriever
