"""What `make dist` wrote, and clean virtual environments outside the checkout to install it in."""

import dataclasses
import os
import shutil
import sys
from pathlib import Path

import pytest

from tests.support import ROOT, commands


@dataclasses.dataclass
class Environment:
    """A virtual environment whose commands see neither the checkout nor another Python."""

    folder: Path
    variables: dict

    def install(self, *requirements):
        uv = Path(sys.executable).with_name("uv")
        python = self.folder / "bin" / "python"
        self.run(uv, "pip", "install", "--native-tls", "--python", python, *requirements)

    def run(self, *command, env=None, **options):
        variables = {**self.variables, **(env or {})}
        return commands.run(*command, env=variables, cwd=self.folder.parent, **options)

    @property
    def spark_home(self):
        (home,) = self.folder.glob("lib/*/site-packages/pyspark")
        return home


@pytest.fixture
def venv(tmp_path):
    folder = tmp_path / "venv"
    commands.run(sys.executable, "-m", "venv", folder)
    variables = {
        "PATH": os.pathsep.join([str(folder / "bin"), os.environ["PATH"]]),
        **dict.fromkeys(["PYTHONPATH", "PYSPARK_PYTHON", "SPARK_HOME", "SPARK_SCALA_VERSION"]),
    }
    yield Environment(folder, variables)
    shutil.rmtree(folder)


@pytest.fixture(scope="session")
def wheel():
    wheels = list(ROOT.glob("dist/*.whl"))
    assert len(wheels) == 1, "run `make dist` first"
    return wheels[0]
