"""A compiled folder scores as its original does, with no TensorFlow."""

import json
import shutil

import numpy as np
import pytest
import tensorflow as tf

import tfscore
from tests.support import advice, commands
from tests.support.models import export, export_mlp, mlp_rows, reference
from tests.support.pretrained import LABELS, embeddings
from tests.support.records import part_lines
from tests.support.scoring import Reason, column, frame, outcomes, refused
from tfscore.ml import TfScoreModel

pytestmark = pytest.mark.usefixtures("spark")
X = mlp_rows(30)


@pytest.fixture
def compiled(tmp_path):
    """Compiles the model at a path, and gives the folder."""

    def compile_model(path, **options):
        tfscore.load(path).compile(tmp_path / "compiled", **options)
        return tmp_path / "compiled"

    return compile_model


@pytest.fixture(scope="module")
def picky(tmp_path_factory):
    """Buckets `x` by a variable width. It asserts, gathers, and has an output of text."""
    width, effects = tf.Variable(41.0), tf.Variable([0.0, 1.0, 2.0, 3.0])

    def score(x, text):
        tf.debugging.assert_equal(tf.equal(x, 13.0), False, "unlucky")
        bucket = tf.cast(tf.where(tf.math.is_nan(x), 0.0, x) / width, tf.int32)
        return {"y": tf.gather(effects, bucket) + tf.tanh(x), "loud": tf.strings.upper(text)}

    specs = {"x": tf.TensorSpec([None]), "text": tf.TensorSpec([None], tf.string)}
    return export(tmp_path_factory.mktemp("picky") / "model", score, [width, effects], **specs)


def test_every_row_is_scored_by_onnx_runtime(spark, mlp, compiled, turn_off_tensorflow, tmp_path):
    folder, df = compiled(mlp), frame(spark, "x array<float>", X.tolist())
    turn_off_tensorflow()

    report = tfscore.load(folder).write(df, tmp_path / "out")

    found = [json.loads(line)["y"] for line in part_lines(tmp_path / "out")]
    np.testing.assert_allclose(found, reference(mlp, x=X)["y"], atol=1e-5)
    assert report.engine == "onnxruntime"
    with refused("needs TensorFlow", "is none", "tfscore compile"):
        tfscore.load(mlp).predict_instances(X.tolist())


def test_a_model_that_needs_tensorflow_is_told_to_compile(
    spark, mlp, script, turn_off_tensorflow, tmp_path
):
    turn_off_tensorflow()
    with refused("needs TensorFlow") as caught:
        tfscore.load(mlp).predict_instances(X.tolist())

    spark.conf.unset("spark.tfscore.tensorflow.path")  # As on another machine.
    script(*advice.arguments(caught, "tfscore compile"), mlp, "--output", tmp_path / "compiled")
    turn_off_tensorflow()

    found = tfscore.load(tmp_path / "compiled").predict_instances(X.tolist())
    np.testing.assert_allclose([row["y"] for row in found], reference(mlp, x=X)["y"], atol=1e-5)


def test_the_companions_go_with_it(spark, pretrained, compiled, turn_off_tensorflow, tmp_path):
    texts = ["The battery was dead.", "", "Too small, and the café was shut; " * 9]
    folder = compiled(shutil.copytree(pretrained, tmp_path / "original"))
    shutil.rmtree(tmp_path / "original")
    turn_off_tensorflow()
    fetch = {"y": "l2_normalize(mean_pool(last_hidden_state))", "name": "label(argmax(logits))"}
    stage = TfScoreModel(modelPath=folder, feed={"input_ids": "tokenize(text)"}, fetch=fetch)
    stage.save(str(tmp_path / "stage"))
    shutil.rmtree(folder)

    scored = TfScoreModel.load(str(tmp_path / "stage")).transform(
        frame(spark, "text string", texts)
    )

    np.testing.assert_allclose(column(scored), embeddings(pretrained, texts), atol=1e-5)
    assert set(column(scored, "name")) <= set(LABELS)


def test_a_refusal_names_the_ops_and_the_outputs_that_can_do_without_them(picky, tmp_path):
    with refused("cannot be compiled", "StringUpper", "Set fetch", "(y)"):
        tfscore.load(picky).compile(tmp_path / "out")
    assert not list(tmp_path.iterdir())
    with refused("already exists"):
        tfscore.load(picky).compile(picky, fetch="y")


@pytest.mark.parametrize("fetch", ["y", ["y"], {"score": "y"}])
def test_fetch_narrows_the_outputs_and_the_inputs(picky, compiled, fetch):
    model = tfscore.load(compiled(picky, fetch=fetch))
    expected = reference(picky, x=[50.0], text=[""])["y"]
    assert model.predict_instances([50.0]) == [{"y": pytest.approx(expected[0])}]


def test_a_declined_row_goes_to_tensorflow_or_is_a_bad_row(
    spark, picky, compiled, turn_off_tensorflow
):
    folder = compiled(picky, fetch="y")
    df = frame(spark, "x float", [41.0, 13.0, -41.0, float("nan"), 82.0])
    first, nan, last = reference(picky, x=[41.0, np.nan, 82.0], text=[""] * 3)["y"]
    first, nan, last = (pytest.approx(y, nan_ok=True) for y in (first, nan, last))

    with_it = outcomes(tfscore.load(folder), df)
    turn_off_tensorflow()
    without = outcomes(tfscore.load(folder), df)

    assert with_it == [first, Reason("unlucky"), Reason("is not in [0, 4)"), nan, last]
    causes = [Reason("the model's own check"), Reason("an index is out of range"), Reason("NaN")]
    assert without == [first, *causes, last]


def test_a_bag_of_no_embeddings_is_scored(spark, compiled, turn_off_tensorflow, tmp_path):
    table = tf.Variable(mlp_rows(5))

    def score(ids):
        is_known = tf.cast(ids != 0, tf.float32)[..., None]
        return {"y": tf.tanh(tf.reduce_sum(tf.gather(table, ids) * is_known, 1) + 1)}

    path = export(tmp_path / "bag", score, [table], ids=tf.TensorSpec([None, None], tf.int32))
    bags, folder = [[1, 2], [], [0], [], [4, 4, 3]], compiled(path)
    turn_off_tensorflow()

    found = column(tfscore.load(folder).predict(frame(spark, "ids array<int>", bags)))

    expected = [reference(path, ids=[bag])["y"][0] for bag in bags]
    np.testing.assert_allclose(found, expected, atol=1e-6)


def test_int8_is_measured_against_the_floats(spark, compiled, turn_off_tensorflow, tmp_path):
    path, x = export_mlp(tmp_path / "wide", (64, 128, 64, 8)), mlp_rows(200, 64)
    folder, df = compiled(path), frame(spark, "x array<float>", x.tolist())
    turn_off_tensorflow()
    model, expected = tfscore.load(folder, precision="int8"), reference(path, x=x)["y"]

    found = column(model.predict(df, batch_size=25))

    distance = np.linalg.norm(found - expected) / np.linalg.norm(expected)
    assert 1e-3 < distance < 0.05
    reported = model.write(df, tmp_path / "out", batch_size=25).int8_distance
    assert reported == pytest.approx(distance, rel=0.7)


@pytest.mark.all
def test_the_command_compiles_with_no_spark_job(picky, turn_off_tensorflow, tmp_path):
    done = commands.cli("compile", picky, "--output", tmp_path / "out", status=2)
    assert "StringUpper" in done.stderr
    commands.cli("compile", picky, "--output", tmp_path / "out", "--fetch", "y")
    turn_off_tensorflow()
    expected = reference(picky, x=[50.0], text=[""])["y"]
    found = tfscore.load(tmp_path / "out").predict_instances([50.0])
    assert found == [{"y": pytest.approx(expected[0])}]
