"""Errors whose message is written for the user."""


class UserError(ValueError):
    """A mistake the user can mend. The command line prints it as one line and exits with 2."""


class LimitError(UserError):
    """A stated limit was passed. The message names the limit and its option."""


class SnapshotError(UserError):
    """Stored state is damaged, foreign, or from a newer release."""
