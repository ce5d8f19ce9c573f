"""The one exception that tfscore raises."""

import re
import shlex


class TfScoreError(Exception):
    """A mistake in a call, or a job that failed.

    `kind` is one of usage, row, damaged, limit, model, failed, io, cancelled and internal.
    """

    __module__ = "tfscore"

    def __init__(self, message: str, kind: str = "usage") -> None:
        super().__init__(message)
        self.kind = kind


def cause(error: BaseException) -> str:
    """The start of the first error: Keras wraps it in others that print the whole model."""
    while (inner := error.__cause__ or error.__context__) and not error.__suppress_context__:
        error = inner
    # AutoGraph puts a stack trace before the message, and Keras the name of the layer.
    text = re.sub(r"(?s)^in user code:.*?\n\n(?=    \w+(Error|Exception))", "", str(error))
    text = re.sub(r"Exception encountered when calling .*\s*|\x1b\[\d+m", "", text)
    text = re.split(r"\n\s*\n|Full object config", text.strip())[0]
    return f"{' '.join(text.split())[:400].rstrip('.') or type(error).__name__}."


def export_command(source: str) -> str:
    """The command that exports a model, as a message shows it."""
    return f"`tfscore export {shlex.quote(source)} --output DIR`"
