"""The files that each release stored, in tests/released."""

import os
import shutil

import pytest

from tests.released import record
from tests.support import ROOT


def holding(name):
    """The folders of the releases that stored `name`, as parameters."""
    found = sorted(ROOT.glob(f"tests/released/*/{name}"))
    assert found
    return [pytest.param(each.parent, id=each.parent.name) for each in found]


def copy(release, parent):
    """A copy of a release's files, as if it had written them there."""
    folder = shutil.copytree(release, parent / "stored")
    for file in [*folder.glob("resume/**/*.json"), *folder.glob("checkpoint/*.json")]:
        file.write_text(file.read_text().replace(record.HERE, f"file:{folder}"))
    for file in (folder / "input").iterdir():
        os.utime(file, (record.MODIFIED_SECONDS, record.MODIFIED_SECONDS))
    return folder
