"""A searchable set of videos."""

import os
import re
import threading
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

import platformdirs

from ..base.errors import RowError, UserError
from ..media.files import VIDEO_SUFFIXES, walk
from ..media.subtitle_files import language_code
from ..storage.files import write_atomically
from ..storage.workspace import Workspace
from ..tasks.engine import residents
from ..tasks.engine.config import Overrides, override
from ..tasks.engine.runner import Observer
from ..tasks.engine.settings import DatasetSettings, ModelSettings, Settings
from .indexing import index
from .question import check_question
from .results import Hit, Skipped

if TYPE_CHECKING:
    from ..model.network.moments import MomentModel
    from ..model.retrieval.index import Index
    from ..model.retrieval.retriever import Retriever


class Library:
    """Results come only from the paths that were added to this object. The index itself lasts between programs."""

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
        settings = Settings(dataset=DatasetSettings(name="library"), model=ModelSettings(preset="zero-shot"))
        self.settings = override(override(settings, {"dataset.subtitle_language": language}), overrides)
        if language_code(wanted := self.settings.dataset.subtitle_language) is None:
            raise UserError(f"`{wanted}` is not a language; give a code such as `en` or `de`")
        if self.settings.is_trained and not checkpoint:
            raise UserError(f"the `{self.settings.model.preset}` model needs training; give its folder as --checkpoint")
        default = platformdirs.user_cache_path("mamba-vmr") / "library"
        self.workspace = Workspace.chosen(workspace, default)
        self._transcribe, self._lock = transcribe, threading.Lock()
        self._roots: list[Path] = []
        self._videos: list[Path] = []
        self._index: Index | None = None
        self._retriever: Retriever | None = None
        self._model = self._open(Path(checkpoint).expanduser()) if checkpoint else None

    @property
    def videos(self) -> list[Path]:
        """The videos that are searched."""
        return list(self._videos) if self._index else []

    def add(self, *paths: str | Path, observer: Observer | None = None) -> list[Skipped]:
        """Index videos and folders, and look again at those added before. Returns the files that could not be read."""
        roots = [Path(path).expanduser() for path in paths]
        if absent := [root for root in roots if not root.exists()]:
            raise UserError(f"{absent[0]}: no such file or folder")
        roots = list(dict.fromkeys([*self._roots, *(root.absolute() for root in roots)]))
        found = [
            video
            for root in roots
            for video in (walk(root, VIDEO_SUFFIXES) if root.is_dir() else [root])
            if video.is_file()
        ]
        with self._lock:
            self._index = None
            if not found:
                raise UserError(f"no videos in {', '.join(map(str, roots))}")
            videos = list({video.resolve(): video for video in reversed(found)}.values())[::-1]
            indexed = index(videos, self.settings, self.workspace, self._transcribe, observer or Observer())
            if not indexed.videos:
                raise UserError(f"none of the {len(videos)} videos could be read")
            from ..tasks.retrieval.stored import load_index

            self._roots, self._videos = roots, list(indexed.videos)
            self._index = load_index(self.workspace, list(indexed.videos.values()))
        return indexed.skipped

    def search(self, query: str, top: int = 5, like: str | Path | None = None) -> list[Hit]:
        """The `top` best moments. `like` is a picture or a clip that serves as the prior."""
        from ..tasks.retrieval.asking import ask
        from ..tasks.retrieval.retriever import load_retriever

        example = Path(like).expanduser() if like else None
        query = check_question(query, example)
        if top < 1:
            raise UserError("`top` must be at least 1")
        with self._lock:
            if self._index is None:
                raise UserError("the library has no videos; `add` some first")
            spoken = bool(self._index.speech or self._index.text)
            question = ask(query, example, spoken, self.settings, self.workspace)
            self._retriever = self._retriever or load_retriever(self.settings, self._model)
            found = self._retriever.search(self._index, question, top)
            hits = [Hit(**vars(moment) | {"video": self._videos[moment.video]}) for moment in found]
        if all(hit.video.exists() for hit in hits):
            return hits
        self.add()  # A video was deleted or moved since it was added.
        return self.search(query, top, like)

    def export(self, hits: Sequence[Hit], folder: str | Path) -> list[Path]:
        """Cut each hit into an MP4 in `folder`. No existing file is replaced."""
        from ..media.clips import cut

        files = []
        for rank, hit in enumerate(hits, 1):
            stem = re.sub(r"[^\w.-]+", "_", hit.video.stem).encode(errors="replace")[:120].decode(errors="ignore")
            name = f"{rank:02}-{stem}-{hit.start_s:.1f}s-{hit.end_s:.1f}s"
            names = (Path(folder).expanduser() / f"{name}{f'-{n}' * (n > 1)}.mp4" for n in range(1, 10**6))
            files.append(next(file for file in names if not os.path.lexists(file)))
            try:
                write_atomically(files[-1], cut(hit.video, hit.start_s, hit.end_s))
            except RowError as error:
                raise UserError(f"{hit.video}: {error}") from error
        return files

    def _open(self, checkpoint: Path) -> "MomentModel":
        from ..tasks.training.checkpoints import adopt_checkpoint

        self.settings, model = adopt_checkpoint(checkpoint, self.settings, self.workspace)
        return model.to(residents.device(self.settings))
