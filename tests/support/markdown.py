"""Runs the examples of a Markdown page, in order, as a reader would.

- `python` blocks share their names. `sql` blocks run in the active Spark session.
- `sh`, `bash` and `shell` blocks run with this Python's scripts on PATH. Their lines that set the
  project up are covered by other tests, so they are left out, but a `make` target must exist.
- A block right after a comment `<!-- not run: REASON -->` is skipped, as is any other language.
"""

import os
import re
import sys
from pathlib import Path

import tfscore
from tests.support import ROOT, commands

BLOCK = re.compile(r"(?ms)^(<!-- not run: [^\n]+ -->\n+)?```(\w*)\n(.*?)^```$")
SET_UP = re.compile(r"(?m)^(?:git clone|cd|make|(?:\S+ -m )?pip install|\S+ -m venv|source|\.) .*$")


def run_examples(page):
    """Runs the page's blocks in the current folder, and returns the names that Python defined."""
    text, names = Path(page).read_text(), {}
    for block in BLOCK.finditer(text):
        skipped, language, code = block.groups()
        if skipped:
            continue
        if language == "python":
            # The padding makes a traceback point at the page's own line.
            padding = "\n" * text.count("\n", 0, block.start(3))
            exec(compile(padding + code, str(page), "exec"), names)
        elif language == "sql":
            for statement in filter(str.strip, code.split(";")):
                tfscore.session().sql(statement).collect()
        elif language in ("sh", "bash", "shell"):
            _run_shell(code)
    return names


def _run_shell(code):
    for target in re.findall(r"(?m)(?:^|&& )make ([\w-]+)", code):
        commands.run("make", "--dry-run", target, cwd=ROOT)
    path = os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])
    commands.run("bash", "-euo", "pipefail", "-c", SET_UP.sub("", code), env={"PATH": path})
