"""A stand-in for the reader's clone, and the reader in it."""

import contextlib
import io
import shutil
import sys
from types import SimpleNamespace

import pytest

from tests.support import ROOT
from tests.support.markdown import Reader
from tests.support.models import reference


@pytest.fixture(scope="session")
def demo(spark, tmp_path_factory):
    """What `make demo` writes and prints, with fewer rows."""
    from examples import demo, mnist

    folder = tmp_path_factory.mktemp("demo")
    with contextlib.redirect_stdout(io.StringIO()) as printed:
        demo.main(folder, rows=1000)
    _, (images, labels) = mnist.digits()
    digits = reference(folder / "model", conv2d_input=mnist.as_input(images))["logits"].argmax(1)
    pairs = sorted(zip(labels.tolist(), digits.tolist()))
    return SimpleNamespace(folder=folder, printed=printed.getvalue(), pairs=pairs)


@pytest.fixture(scope="session")
def photo_job(spark, tmp_path_factory):
    """The folder of examples/photos.py, after its job."""
    from examples import photos

    folder = tmp_path_factory.mktemp("photo-job")
    photos.main(folder)
    return folder


@pytest.fixture
def reader(spark, tmp_path):
    """A `Reader` in a folder that looks like a clone that has been built."""
    (tmp_path / ".venv").symlink_to(sys.prefix)
    for name in "Makefile", "requirements-dev.txt", "examples", "tests":
        (tmp_path / name).symlink_to(ROOT / name)
    with Reader(spark, tmp_path) as reader:
        yield reader


@pytest.fixture
def after_demo(demo, tmp_path):
    shutil.copytree(demo.folder, tmp_path / "build" / "demo")
