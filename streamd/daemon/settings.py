"""The daemon's own settings."""

from streamd.settings import Settings


class DeadLetterSettings(Settings):
    payload: bool = True
    """Copy the record's key and value into its dead letter. Turn it off for sensitive topics."""
