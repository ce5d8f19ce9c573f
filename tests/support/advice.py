"""Takes the command that a message advises out of that message, so that a test can run it."""

import os
import re
import shlex
import sys
from pathlib import Path

import pytest

from tests.support import commands


def command(message, start, *dots, **placeholders):
    """The command that begins with `start`, in a text or in what `pytest.raises` caught.

    It ends at its closing backtick, or else with its clause. Each `...` is replaced by the next of
    `dots`, and each word such as DIR by the keyword of that name.
    """
    text = str(message.value if isinstance(message, pytest.ExceptionInfo) else message)
    start = re.escape(start)
    quoted = re.search(rf"(?<=`){start}[^`]*", text)
    found = quoted or re.search(rf"(?={start})(?:\([^()]*\)|[^(])+?(?=[.,;]*$|[.,;]+ )", text, re.M)
    assert found, f"no such command is advised in: {text}"
    assert all(name in found[0] for name in placeholders), found[0]
    filled = re.sub(r"\w+", lambda word: str(placeholders.get(word[0], word[0])), found[0])
    for value in dots:
        assert "..." in filled, filled
        filled = filled.replace("...", str(value), 1)
    # The project is on no registry, so its name there could be anyone's package.
    assert not re.search(r"install .*(?<![\w/])tfscore", filled), filled
    return filled


def arguments(message, start, **placeholders):
    """The words of a shell command after the program's name."""
    return shlex.split(command(message, start, **placeholders))[1:]


def shell(line, env=None, **options):
    """Runs a line in a shell that has this Python's scripts; the options are `commands.run`'s."""
    env = {"PATH": os.environ["PATH"], **(env or {})}
    env["PATH"] = os.pathsep.join([str(Path(sys.executable).parent), env["PATH"]])
    return commands.run("sh", "-c", line, env=env, **options)
