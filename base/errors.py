"""The errors that users see as one line."""


class UserError(Exception):
    """A mistake in a config, a file or a command. The message names the cause."""


class RowError(Exception):
    """One row cannot be computed. Unless it is `permanent`, the next run tries again."""

    def __init__(self, reason: str, message: str, *, permanent: bool = True) -> None:
        super().__init__(message)
        self.reason = reason
        self.permanent = permanent
