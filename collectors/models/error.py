"""The one failure that the model sources report."""


class ModelError(Exception):
    """The model cannot be read. The message is one or two plain sentences that end with the next step."""
