"""The one exception that tfscore raises."""


class TfScoreError(Exception):
    """A mistake in a call, or a job that failed.

    `kind` is one of usage, row, damaged, limit, model, failed, io, cancelled and internal.
    """

    __module__ = "tfscore"

    def __init__(self, message: str, kind: str = "usage") -> None:
        super().__init__(message)
        self.kind = kind
