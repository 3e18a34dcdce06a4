"""The errors that users see as one line."""

import traceback

OVER_A_LIMIT = "over a limit"
"""The `reason` of a `RowError` for input that `limits.py` refuses."""


class UserError(Exception):
    """A mistake in a config, a file or a command. The message names the cause."""


class RowError(Exception):
    """One row cannot be computed. Unless it is `permanent`, the next run tries again."""

    def __init__(self, reason: str, message: str, *, permanent: bool = True) -> None:
        super().__init__(message)
        self.reason = reason
        self.permanent = permanent


def first_line(error: BaseException) -> str:
    return str(error).strip().partition("\n")[0] or type(error).__name__


def is_our_bug(error: BaseException) -> bool:
    """Whether a line of this package has a mistake, such as a call that a library's new version no longer takes.

    Code that has to catch every `Exception` of a library asks this before it blames the user's file.
    """
    if not isinstance(error, TypeError | AttributeError | NameError | ImportError | AssertionError):
        return False
    frames = [frame for frame, _ in traceback.walk_tb(error.__traceback__)]
    return bool(frames) and str(frames[-1].f_globals.get("__package__")).startswith("mamba_vmr")
