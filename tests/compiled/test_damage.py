"""A compiled folder that is not as it was written is refused, by the name of the file."""

import json
import shutil

import pytest

import tfscore
from tests.support.models import export_mlp
from tests.support.scoring import refused

FILES = ["compiled.json", "graphs.pb", "samples.tfrecord", "weights.safetensors"]


@pytest.fixture(scope="module")
def whole(spark, tmp_path_factory):
    folder = tmp_path_factory.mktemp("whole")
    export_mlp(folder / "model", (4, 64, 2))
    (folder / "model" / "config.json").write_text("{}")
    tfscore.load(folder / "model").compile(folder / "compiled")
    return folder / "compiled"


@pytest.fixture
def folder(whole, tmp_path):
    return shutil.copytree(whole, tmp_path / "copy")


def flip(data, at):
    return data[:at] + bytes([data[at] ^ 0x80]) + data[at + 1 :]


DAMAGE = {
    "empty": lambda data: b"",
    "cut": lambda data: data[: len(data) // 2],
    "first byte": lambda data: flip(data, 0),
    "late byte": lambda data: flip(data, len(data) - 9),
}


@pytest.mark.parametrize("damage", DAMAGE)
@pytest.mark.parametrize("name", FILES)
def test_a_changed_file(folder, name, damage):
    (folder / name).write_bytes(DAMAGE[damage]((folder / name).read_bytes()))
    with refused(f"is damaged at {name}", "compile the model again"):
        tfscore.load(folder).predict_instances([[1.0] * 4])


@pytest.mark.parametrize("name", [*FILES, "config.json"])
def test_a_missing_file(folder, name):
    (folder / name).unlink()
    with refused(f"is damaged at {name}: it is missing"):
        tfscore.load(folder)


def test_a_later_version_of_the_format(folder):
    (folder / "compiled.json").write_text(json.dumps({"version": 2}))
    with refused("version 2", "Upgrade tfscore"):
        tfscore.load(folder)
