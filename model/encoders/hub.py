"""Where a pretrained model's files are."""

import contextlib
import errno
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from ...base.errors import UserError, first_line


@dataclass(frozen=True)
class Model:
    """A Hugging Face repository at one commit, or a local folder, which has none."""

    name: str
    commit: str | None = None

    def folder(self, *files: str, weights: Sequence[str] = ()) -> Path:
        """Where `files` lie, and the first of `weights` that the model has. What is downloaded needs no network.

        Both may be glob patterns. A plain name in `files` must be there.
        """
        folder = self._fetch(files)
        missing = [file for file in files if "*" not in file and not (folder / file).is_file()]
        if missing:
            raise UserError(f"the model {self.name} lacks {', '.join(missing)}")
        if weights and not any(self._has(pattern) for pattern in weights):
            raise UserError(f"the model {self.name} lacks {weights[0]}")
        return folder

    def _has(self, pattern: str) -> bool:
        return any(self._fetch([pattern]).glob(pattern))

    def _fetch(self, patterns: Sequence[str]) -> Path:
        if not self.commit:
            return Path(self.name)
        from huggingface_hub import errors, get_cached_repo_tree, snapshot_download

        wanted = {"revision": self.commit, "allow_patterns": list(patterns)}
        with fetching(self.name):
            with contextlib.suppress(errors.CachedRepoTreeNotFoundError, errors.LocalEntryNotFoundError):
                get_cached_repo_tree(self.name, revision=self.commit)  # Without it, any copy passes for a whole one.
                return Path(snapshot_download(self.name, local_files_only=True, **wanted))
            return Path(snapshot_download(self.name, **wanted))


def changed_ns(file: Path) -> int:
    """On Windows `st_ctime` is when the file was created, and only `st_mtime` shows an edit."""
    stat = file.stat()
    return max(stat.st_ctime_ns, stat.st_mtime_ns)


def current_commit(name: str, revision: str) -> str:
    """The commit that `revision` named when this machine last asked the hub, which it asks only if it never has."""
    from huggingface_hub import errors, resolve_revision

    with fetching(name):
        with contextlib.suppress(errors.RevisionResolutionError):
            return resolve_revision(name, revision=revision, local_files_only=True).resolved
        return resolve_revision(name, revision=revision).resolved


@contextlib.contextmanager
def fetching(name: str) -> Iterator[None]:
    """Turns a failure to download or read the model `name` into a message with advice that fits its cause."""
    from huggingface_hub.errors import RevisionResolutionError
    from huggingface_hub.utils import httpx

    try:
        yield
    except (OSError, ValueError, RevisionResolutionError, httpx.TransportError) as error:
        cause = error
        while cause.__cause__ and not _advice(cause):
            cause = cause.__cause__
        advice = _advice(cause)
        if advice is None:
            cause, advice = error, "check its name and its files"
        raise UserError(f"cannot get the model {name} ({first_line(cause)}); {advice}") from error


def _advice(error: BaseException) -> str | None:
    from huggingface_hub import constants, errors
    from huggingface_hub.utils import httpx

    if isinstance(error, errors.OfflineModeIsEnabled):
        return "it has not been downloaded yet, so unset HF_HUB_OFFLINE once, or give a local folder"
    if isinstance(error, httpx.TransportError):
        return f"{constants.ENDPOINT} cannot be reached, so connect to the network once, or give a local folder"
    if isinstance(error, errors.RevisionNotFoundError):
        return "check its revision"
    if isinstance(error, errors.HfHubHTTPError):
        if error.response.status_code in (401, 403, 404):
            return "check its name, and run `hf auth login` if it is gated, or give a local folder"
        return "the hub is failing, so try again later, or give a local folder"
    if isinstance(error, OSError) and error.errno in (errno.ENOSPC, errno.EROFS, errno.EACCES):
        return f"{constants.HF_HUB_CACHE} cannot be written, so make room there, or set HF_HOME to another folder"
    return None
