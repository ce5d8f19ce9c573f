"""Reads the manual's Markdown, and runs its examples in order, as a reader would.

- `python` blocks share their names. `sql` blocks run in the active Spark session.
- `sh` blocks run in bash, and later blocks keep their folder and their PATH. `make` and
  `pip install` run dry, since other tests cover what they do.
- A block right after `<!-- keeps running -->` is a server, which is ready once it prints a line.
- A block right after `<!-- not run: REASON -->` is skipped, as is any other language.
"""

import contextlib
import os
import re
import subprocess

import tfscore
from tests.support import ROOT, commands

BLOCK = re.compile(r"(?ms)^(?:<!-- (not run: [^\n]+|keeps running) -->\n+)?```(\w*)\n(.*?)^```$")
BASH = ("bash", "-eo", "pipefail", "-c")
DRY_RUNS = {"MAKEFLAGS": "--dry-run", "PIP_DRY_RUN": "1"}


def prose(text):
    """The text without its code blocks."""
    return BLOCK.sub("", text)


def section(text, heading):
    """What follows a `##` heading, up to the next one."""
    return text.split(f"\n## {heading}\n")[1].split("\n## ")[0]


def table(text):
    """The rows of the first table, each as a dict by the header's cells."""
    header, _, *rows = [
        [cell.strip() for cell in re.split(r"(?<!\\)\|", line)[1:-1]]
        for line in re.search(r"(?m)(?:^\|.*\n?)+", text)[0].splitlines()
    ]
    return [dict(zip(header, row, strict=True)) for row in rows]


def anchors(text):
    """The anchors that GitHub gives the headings."""
    headings = re.findall(r"(?m)^#+ (.+)$", prose(text))
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


class Reader(contextlib.ExitStack):
    """Follows pages from `folder`. At the end it stops their servers, and leaves the folder."""

    def __init__(self, spark, folder):
        super().__init__()
        self.spark, self.path = spark, os.environ["PATH"]
        self.names, self.printed = {}, ""
        hadoop = spark._jvm.org.apache.hadoop.fs
        self.files = hadoop.FileSystem.getLocal(spark._jsc.hadoopConfiguration())
        self.callback(self.files.setWorkingDirectory, self.files.getWorkingDirectory())
        self.enter_context(contextlib.chdir(folder))
        self.cd(folder)

    def cd(self, folder):
        os.chdir(folder)
        # The JVM cannot change its folder, but Hadoop's local file system can.
        self.files.setWorkingDirectory(self.spark._jvm.org.apache.hadoop.fs.Path(f"file:{folder}"))

    def follow(self, text, languages=("sh", "python", "sql")):
        for note, language, code in BLOCK.findall(text):
            if language not in languages or note.startswith("not run"):
                continue
            if language == "python":
                exec(code, self.names)
            elif language == "sql":
                for statement in filter(str.strip, code.split(";")):
                    tfscore.session().sql(statement).collect()
            elif note:
                self._start_server(code)
            else:
                self._run_shell(code)

    def _start_server(self, code):
        process = commands.background(*BASH, code, env=self._env(), stdout=subprocess.PIPE)
        assert self.enter_context(process).stdout.readline(), f"{code} has ended"

    def _run_shell(self, code):
        done = commands.run(*BASH, f'{code}echo; pwd; echo "$PATH"', env=self._env())
        printed, folder, self.path, _ = done.stdout.rsplit("\n", 3)
        self.printed += printed
        self.cd(folder)

    def _env(self):
        # A reader has not told Spark which Python to use, and finds `examples` only in the clone.
        plain = {"PYTHONPATH": ROOT / "python", "PYSPARK_PYTHON": None}
        return {"PATH": self.path, **plain, **DRY_RUNS}
