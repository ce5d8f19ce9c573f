"""The graph with no tag, as TF1 Hub modules have, through each way of choosing tags."""

import json

import pytest
import tensorflow as tf

import tfscore
from tests.support.records import part_lines
from tfscore import _launcher
from tfscore.ml import TfScoreModel

v1 = tf.compat.v1


@pytest.fixture(scope="module")
def path(spark, tmp_path_factory):
    """Its graph with no tag doubles `x`, and the default one triples it."""
    folder = str(tmp_path_factory.mktemp("tags") / "model")
    builder = v1.saved_model.Builder(folder)
    for tags, factor in [([], 2), (["serve"], 3)]:
        with tf.Graph().as_default(), v1.Session() as session:
            x = v1.placeholder(tf.float32, [None])
            signatures = {"f": v1.saved_model.predict_signature_def({"x": x}, {"y": x * factor})}
            if tags:
                builder.add_meta_graph(tags, signatures)
            else:
                builder.add_meta_graph_and_variables(session, tags, signatures)
    builder.save()
    return folder


def test_python_sql_and_a_stage_can_choose_no_tag(spark, path):
    df = spark.sql("SELECT 1f AS x")
    query = f"SELECT y FROM tf_predict(TABLE(SELECT 1f AS x), '{path}', tags => array())"
    scored = [
        tfscore.load(path).predict(df),
        tfscore.load(path, tags=[]).predict(df),
        tfscore.load(path, tags="").predict(df),
        TfScoreModel(modelPath=path, tags=[]).transform(df),
        spark.sql(query),
    ]
    assert [each.first().y for each in scored] == [3, 2, 2, 2, 2]


def test_the_command_line_can_choose_no_tag(path, tmp_path, monkeypatch):
    (tmp_path / "in.json").write_text('{"x": 1}\n')
    files = ["--input", str(tmp_path / "in.json"), "--output", str(tmp_path / "out")]
    monkeypatch.setattr("sys.argv", ["tfscore", "predict", "--model", path, *files, "--tags", ""])
    _launcher.main()
    assert [json.loads(line) for line in part_lines(tmp_path / "out")] == [{"y": 2}]
