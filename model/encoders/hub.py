"""Where a pretrained model's files are."""

import contextlib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from ...base.errors import UserError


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
        if not missing and weights and not any(any(self._fetch([kind]).glob(kind)) for kind in weights):
            missing = [weights[0]]
        if missing:
            raise UserError(f"the model {self.name} lacks {', '.join(missing)}")
        return folder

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


def current_commit(name: str, revision: str) -> str:
    """The commit that `revision` named when this machine last asked the hub, which it asks only if it never has."""
    from huggingface_hub import errors, resolve_revision

    with fetching(name):
        with contextlib.suppress(errors.RevisionResolutionError):
            return resolve_revision(name, revision=revision, local_files_only=True).resolved
        return resolve_revision(name, revision=revision).resolved


@contextlib.contextmanager
def fetching(name: str) -> Iterator[None]:
    """Turns a failure to download or read the model `name` into a message."""
    from huggingface_hub.errors import RevisionResolutionError

    try:
        yield
    except (OSError, ValueError, RevisionResolutionError) as error:
        cause = str(error).strip().partition("\n")[0]
        cure = "check its name, and run `hf auth login` if it is gated, or give a local folder"
        raise UserError(f"cannot get the model {name} ({cause}); {cure}") from error
