"""ONNX files that are damaged or reach outside their folder, and formats that are not ONNX."""

import random
import shutil
import zipfile

import pytest
from py4j.protocol import Py4JJavaError

import tfscore
from tests.onnx.cases import STORED, Case
from tests.support.scoring import refused

pytestmark = pytest.mark.usefixtures("spark")

WEIGHTS = b"\x00\x00\x80\x3f\x00\x00\x00\x40"  # 1.0 and 2.0


def varint(value):
    return bytes([value]) if value < 128 else bytes([value & 127 | 128]) + varint(value >> 7)


def message(*fields):
    """A protocol buffer from pairs of a field's number and its value."""
    parts = []
    for number, value in fields:
        if isinstance(value, int):
            parts += [varint(number << 3), varint(value)]
        else:
            value = value.encode() if isinstance(value, str) else value
            parts += [varint(number << 3 | 2), varint(len(value)), value]
    return b"".join(parts)


def write_model(path, location, op="Add", is_in_node=False, **more):
    """`y = op(x, w)` over [N, 2], whose `w` is external data: an initializer, or a Constant."""

    def port(name):
        shape = message((1, message((2, "N"))), (1, message((1, 2))))
        return message((1, name), (2, message((1, message((1, 1), (2, shape))))))

    entries = [
        (13, message((1, k), (2, str(v)))) for k, v in {"location": location, **more}.items()
    ]
    w = message((1, 2), (2, 1), (8, "w"), *entries, (14, 1))
    constant = message((2, "w"), (4, "Constant"), (5, message((1, "value"), (5, w), (20, 4))))
    node = message((1, "x"), (1, "w"), (2, "y"), (4, op))
    weights = (1, constant) if is_in_node else (5, w)
    graph = message(weights, (1, node), (2, "graph"), (11, port("x")), (12, port("y")))
    path.write_bytes(message((1, 8), (7, graph), (8, message((2, 17)))))
    return path


def score(path):
    return tfscore.load(path).predict_instances([[10.0, 20.0]])[0]["y"]


@pytest.fixture
def folder(tmp_path):
    """It holds `data/w`, and the same weights lie outside it."""
    (tmp_path / "model" / "data").mkdir(parents=True)
    (tmp_path / "model" / "data" / "w").write_bytes(WEIGHTS)
    (tmp_path / "outside").write_bytes(WEIGHTS)
    return tmp_path / "model"


@pytest.mark.parametrize("is_in_node", [False, True])
class TestExternalData:
    def test_may_lie_below_the_folder(self, folder, is_in_node):
        assert score(write_model(folder / "a.onnx", "data/w", is_in_node=is_in_node)) == [11, 22]

    @pytest.mark.parametrize("location", ["{}/outside", "../outside", "data/../../outside"])
    def test_may_not_be_named_outside_it(self, folder, location, is_in_node):
        location = location.format(folder.parent)
        with refused(location, "folder"):
            score(write_model(folder / "a.onnx", location, is_in_node=is_in_node))

    @pytest.mark.parametrize(("target", "location"), [("outside", "link"), ("", "link/outside")])
    def test_may_not_be_linked_outside_it(self, folder, target, location, is_in_node):
        (folder / "link").symlink_to(folder.parent / target)
        with refused(location, "folder"):
            score(write_model(folder / "a.onnx", location, is_in_node=is_in_node))


@pytest.mark.parametrize(
    ("location", "where"),
    [("data/missing", {}), ("data/w", {"offset": 4, "length": 8}), ("data/w", {"offset": 2**63})],
)
def test_external_data_that_is_missing_or_short_is_named(folder, location, where):
    with refused(location):
        score(write_model(folder / "a.onnx", location, **where))


def test_an_unknown_op_is_named(folder):
    with refused("Wiggle"):
        score(write_model(folder / "a.onnx", "data/w", "Wiggle"))


@pytest.mark.parametrize(
    "damage",
    [
        lambda data: b"",
        lambda data: data[:2],
        lambda data: data[: len(data) // 2],
        lambda data: data[:-3],
        lambda data: b"version https://git-lfs.github.com/spec/v1\n",
        lambda data: b"\xff" * 100,
    ],
    ids=["empty", "no graph", "half", "its end cut", "a pointer of Git LFS", "noise"],
)
def test_a_damaged_file_is_refused_by_name(tmp_path, damage):
    whole = (STORED / "sklearn_forest" / "model.onnx").read_bytes()
    (tmp_path / "forest.onnx").write_bytes(damage(whole))
    with refused("forest.onnx"):
        tfscore.load(tmp_path / "forest.onnx")


@pytest.mark.parametrize("name", ["sklearn_forest", "sklearn_tfidf", "torch_uneven_lengths"])
def test_changed_bytes_give_an_error_or_a_result_and_the_process_lives(spark, tmp_path, name):
    case, generator, errors = Case.read(name), random.Random(0), []
    rows = [dict(zip(case.inputs, row)) for row in zip(*case.inputs.values())]
    for trial in range(40):
        data = bytearray(case.path.read_bytes())
        data[generator.randrange(len(data))] = generator.randrange(256)
        (tmp_path / f"{trial}.onnx").write_bytes(data)
        try:
            tfscore.load(tmp_path / f"{trial}.onnx").predict_instances(rows)
        except tfscore.TfScoreError as error:
            errors.append(error)
    assert errors
    assert [str(error) for error in errors if error.kind == "internal"] == []
    case.check(tfscore.load(case.path).predict_instances(rows, fetch=case.fetch))


def test_a_file_that_is_cut_after_loading_fails_the_job_and_not_the_executor(spark, folder):
    df = spark.createDataFrame([([10.0, 20.0],)], "x array<float>")
    path = write_model(folder / "product.onnx", "data/w", "Mul")
    scored, whole = tfscore.load(path).predict(df), shutil.copytree(folder, folder.parent / "whole")
    path.write_bytes(path.read_bytes()[:40])
    with refused("product.onnx", kind=Py4JJavaError):
        scored.collect()
    assert tfscore.load(whole / "product.onnx").predict(df).first().y == [10, 40]


def test_tflite_is_refused_by_name(tmp_path):
    (tmp_path / "model.tflite").write_bytes(b"\x1c\x00\x00\x00TFL3")
    with refused("Lite"):
        tfscore.load(tmp_path / "model.tflite")


@pytest.mark.parametrize("suffix", [".pt", ".pth", ".pt2"])
def test_pytorchs_own_files_are_told_to_export(tmp_path, suffix):
    with zipfile.ZipFile(tmp_path / f"model{suffix}", "w") as archive:
        archive.writestr("model/version", "3")
    with refused("PyTorch", "torch.onnx.export"):
        tfscore.load(tmp_path / f"model{suffix}")
