"""The source `folder`: clips that were made elsewhere, in files that are named after their queries.

A clip is `SPLIT/ID.mp4`. `+subtitles` follows the id if its prompt knew the subtitles of the query's video, and `@N`
comes last for sample N after the first, which is sample 0. So `val/17+subtitles@2.mp4` has every part. Any of
`SUFFIXES` will do.
"""

import collections
import re
from pathlib import Path

from ...base.errors import UserError
from ...media.files import VIDEO_SUFFIXES
from ..engine.dataset import Dataset, Scope

SUFFIXES = VIDEO_SUFFIXES | {".gif", ".png", ".jpg", ".jpeg", ".webp"}
ESCAPED = re.compile(r'[\x00-\x1f%/\\:*?"<>|+@]|^\.')
"""What some system does not allow in a file's name, and the marks that `clip_name` adds."""


def clip_name(scope: Scope, sample: int) -> str:
    """Where a clip lies in the folder, without its suffix."""
    name = ESCAPED.sub(lambda match: f"%{ord(match[0]):02X}", str(scope.item.query.id))
    if scope.video:
        name += "+subtitles"
    if sample:
        name += f"@{sample}"
    return f"{scope.item.split}/{name}"


class ClipFolder:
    def __init__(self, folder: Path | None, data: Dataset) -> None:
        self.folder, self._data = folder, data
        self._files_by_name: dict[str, Path] = {}
        if folder:
            for file in sorted([*folder.glob("*"), *folder.glob("*/*")]):
                if file.suffix.lower() in SUFFIXES and file.is_file():
                    self._files_by_name.setdefault(file.relative_to(folder).with_suffix("").as_posix(), file)
        self._queries_with_id = collections.Counter(str(item.query.id) for item in data.annotated)

    def find(self, scope: Scope, sample: int) -> Path | None:
        """A clip of the query alone serves any search. One made with a video's subtitles serves only in that video.

        A file may lie outside its split's folder if no other split has a query with its id.
        """
        for name in (clip_name(scope, sample), clip_name(Scope(scope.item), sample)):
            if name in self._files_by_name:
                return self._files_by_name[name]
            bare_name = name.partition("/")[2]
            if bare_name in self._files_by_name and self._queries_with_id[str(scope.item.query.id)] == 1:
                return self._files_by_name[bare_name]
        return None

    def check(self) -> None:
        """Raise `UserError` unless some query has a clip."""
        cure = "`mamba-vmr export-prompts` lists the names and prompts of the clips"
        if not self.folder:
            raise UserError(f"prior.source `folder` needs prior.folder; {cure}")
        if not self.folder.is_dir():
            raise UserError(f"prior.folder: {self.folder} is not a folder")
        if not any(self.find(scope, 0) for scope in self._data.scopes):
            wanted = clip_name(Scope(self._data.scopes[0].item), 0)
            example = next(iter(self._files_by_name.values()), None)
            held = f", and it has {example.name}" if example else ""
            raise UserError(f"prior.folder: {self.folder} has no clip of any query, such as {wanted}.mp4{held}; {cure}")
