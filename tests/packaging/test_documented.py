"""The manual's commands that install tfscore, with the pip that Python's venv brings."""

import json
import re
import shlex

import pytest

from tests.support import ROOT

pytestmark = pytest.mark.release

COMMAND = re.compile(r"pip install '(?:\.|tfscore)\[[^']+'")
PAGES = [ROOT / "README.md", *ROOT.glob("docs/*.md")]


@pytest.mark.parametrize(
    "command", sorted({found for page in PAGES for found in COMMAND.findall(page.read_text())})
)
def test_stock_pip_takes_the_command(venv, command, tmp_path):
    # test_install.py compiles the jars. Here an empty folder stands in for them.
    (tmp_path / "jars").mkdir()
    words = [word.replace("/src/tfscore", str(ROOT)) for word in shlex.split(command)]
    words = [re.sub(r"^\.(?=\[)", str(ROOT), word) for word in words]
    flags = ["--dry-run", "--no-deps", "--quiet", "--report", "-"]

    done = venv.run(*words, *flags, env={"TFSCORE_WHEEL_JARS": tmp_path / "jars"})

    (planned,) = json.loads(done.stdout)["install"]
    extras = re.findall(r"\[(\w+)\]", command)
    assert (planned["metadata"]["name"], planned["requested_extras"]) == ("tfscore", extras)
