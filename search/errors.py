"""A library raises one kind of error, whatever the cause."""

import contextlib
from collections.abc import Iterator

from ..base.errors import UserError


class StorageError(UserError, OSError):
    """A disk, a share or the workspace cannot be read or written. It is still an `OSError`."""


@contextlib.contextmanager
def as_user_errors() -> Iterator[None]:
    """It also works as a decorator."""
    try:
        yield
    except OSError as error:
        if isinstance(error, UserError):
            raise
        raise StorageError(describe(error)) from error


def describe(error: OSError) -> str:
    if error.strerror and error.filename:
        return f"{error.filename}: {error.strerror}"
    return error.strerror or str(error)
