"""Errors that a user can act on. Their messages name the cause and the place, and are shown with no traceback."""


class StreamdError(Exception):
    """Something the user must fix: trying again will not help."""


class IncompatibleStateError(StreamdError):
    """The config has changed in a way that makes a stored model meaningless."""

    def __init__(self, pipeline: str, change: str) -> None:
        super().__init__(
            f"pipeline {pipeline}: {change}, so the stored model no longer fits. Undo the change, rename the "
            f"pipeline, or start afresh with `streamd state reset CONFIG {pipeline}`"
        )
        self.change = change


class InvalidRequestError(StreamdError):
    """A query or command that makes no sense for this pipeline."""


class NotFoundError(StreamdError):
    """A query or command that names something the model does not hold."""


class UnavailableError(StreamdError):
    """A service or a task cannot answer now; trying again may help."""
