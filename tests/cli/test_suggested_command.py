"""The command that `tfscore inspect` prints runs, once its words in capitals are filled in."""

import json
import shlex
import shutil

import numpy as np
import pytest
import tensorflow as tf

from tests.support import commands
from tests.support.images import encode, upright
from tests.support.models import export, reference
from tests.support.pretrained import LABELS, embeddings
from tests.support.records import part_lines

pytestmark = pytest.mark.all


def scored(model, source, columns=""):
    """The one row that the suggested command writes."""
    found = commands.cli("inspect", model, "--json", "--engine", "tensorflow")
    command = json.loads(found.stdout)["command"].replace("\\\n", "").replace("COLUMNS", columns)
    commands.cli(*shlex.split(command.replace("INPUT", source.name))[1:], cwd=source.parent)
    (row,) = map(json.loads, part_lines(source.parent / "OUTPUT"))
    return row


def test_for_text(pretrained, tmp_path):
    text = "The battery was dead."
    (tmp_path / "in.json").write_text(json.dumps({"ID": 7, "TEXT": text}))
    row = scored(pretrained, tmp_path / "in.json")
    assert (row["ID"], row["label"] in LABELS) == (7, True)
    np.testing.assert_allclose([row["embedding"]], embeddings(pretrained, [text]), atol=1e-5)


@pytest.mark.parametrize(
    ("pooling", "last_module", "fetch"),
    [
        ({"pooling_mode_cls_token": True}, [], "at(last_hidden_state, 0)"),
        ({"pooling_mode": "lasttoken"}, ["Normalize"], "l2_normalize(at(last_hidden_state, -1))"),
        ({"pooling_mode_mean_tokens": True}, [], "mean_pool(last_hidden_state)"),
        ({"pooling_mode_mean_tokens": True}, ["Dense"], None),
        ({"pooling_mode": "max"}, [], None),
    ],
)
def test_the_pooling_is_the_folders_own(pretrained, tmp_path, pooling, last_module, fetch):
    folder = shutil.copytree(pretrained, tmp_path / "encoder")
    modules = [
        {"path": f"{index}_{kind}" if index else "", "type": f"sentence_transformers.models.{kind}"}
        for index, kind in enumerate(["Transformer", "Pooling", *last_module])
    ]
    (folder / "modules.json").write_text(json.dumps(modules))
    (folder / "1_Pooling").mkdir()
    (folder / "1_Pooling" / "config.json").write_text(json.dumps(pooling))
    found = commands.cli("inspect", folder, "--json", "--engine", "tensorflow")
    words = shlex.split(json.loads(found.stdout)["command"])
    specs = [word.removeprefix("embedding=") for word in words if word.startswith("embedding=")]
    assert specs == ([fetch] if fetch else [])


def test_for_photos(tmp_path):
    shape = tf.TensorSpec([None, 4, 6, 3])
    model = export(tmp_path / "model", lambda x: {"y": tf.identity(x)}, x=shape)
    pixels = np.random.default_rng(0).integers(256, size=(9, 7, 3), dtype=np.uint8)
    (tmp_path / "photos").mkdir()
    (tmp_path / "photos" / "a.png").write_bytes(tf.io.encode_png(pixels).numpy())
    row = scored(model, tmp_path / "photos")
    assert row["_file"].endswith("photos/a.png")
    np.testing.assert_allclose(row["y"], tf.image.resize(pixels, (4, 6)), atol=1e-4)


def test_for_photos_with_a_preprocessor(tmp_path):
    from transformers import ViTImageProcessor

    shape = tf.TensorSpec([None] * 4)
    model = export(
        tmp_path / "model", lambda pixel_values: {"y": pixel_values + 0}, pixel_values=shape
    )
    processor = ViTImageProcessor(size=6)
    processor.save_pretrained(model)
    data = encode(np.random.default_rng(0), size=(9, 7))
    (tmp_path / "photos").mkdir()
    (tmp_path / "photos" / "a.png").write_bytes(data)
    row = scored(model, tmp_path / "photos")
    np.testing.assert_allclose([row["y"]], processor(upright(data))["pixel_values"], atol=1e-5)


def test_for_plain_columns(mlp, tmp_path):
    (tmp_path / "in.csv").write_text("ID,a,b,c,d\n7,1,0.1,-3,2.5\n")
    row = scored(mlp, tmp_path / "in.csv", "a, b, c, d")
    assert row["ID"] == 7
    np.testing.assert_allclose([row["y"]], reference(mlp, x=[[1, 0.1, -3, 2.5]])["y"], atol=1e-5)
