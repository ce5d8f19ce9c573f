"""A model whose results change when the same rows run twice is refused, unless that is allowed."""

import numpy as np
import pytest
import tensorflow as tf

import tfscore
from tests.support import commands
from tests.support.models import export
from tests.support.records import part_lines
from tests.support.scoring import column, frame, job_fails, model_of, refused
from tfscore.ml import TfScoreModel

pytestmark = pytest.mark.usefixtures("spark")
v1 = tf.compat.v1
VECTOR = tf.TensorSpec([None])
CURES = "training=False", "allow_random=true"


@pytest.fixture(scope="module")
def noisy(tmp_path_factory):
    """`x` and a little more."""
    path = tmp_path_factory.mktemp("noisy")
    return export(path, lambda x: {"y": x + tf.random.uniform(tf.shape(x), 0, 0.5)}, x=VECTOR)


def test_augmentation_is_refused_even_for_one_row_and_from_keras_cures_it(tmp_path):
    import keras

    keras.utils.set_random_seed(0)
    layers = [keras.layers.RandomFlip(), keras.layers.Flatten(), keras.layers.Dense(5)]
    network = keras.Sequential([keras.Input((4, 4, 1), name="x"), *layers])
    network.export(str(tmp_path), verbose=False)
    images = np.random.default_rng(0).normal(size=(1, 4, 4, 1)).astype(np.float32)
    with refused("'output_0' changed", "random_flip", "(StatelessRandomUniform", *CURES):
        tfscore.load(tmp_path).predict_instances(images.tolist())
    (row,) = tfscore.from_keras(network).predict_instances(images.tolist())
    np.testing.assert_allclose(list(row.values()), network.predict(images, verbose=0), atol=1e-5)


@pytest.mark.parametrize(
    "function",
    [
        lambda x: tf.where(tf.random.uniform([], seed=1) < 0.1, -x, x),
        lambda x: tf.where(x == 77, tf.random.normal(tf.shape(x), seed=1), x),
        lambda x: tf.gather(x, tf.random.shuffle(tf.range(tf.size(x)), seed=1)),
        lambda x: tf.as_string(tf.nn.dropout(x, 0.01, seed=1)),
    ],
    ids=["in few calls", "in one row", "among rows", "in text"],
)
def test_rare_randomness_is_no_bad_row(tmp_path, function):
    model = model_of(tmp_path, lambda x: {"y": function(x)}, x=VECTOR)
    with refused("'y' changed", "Random", *CURES):
        model.predict_instances(list(range(100)), on_error="skip")


def test_state_that_settles_is_refused_at_every_try(tmp_path):
    last = tf.Variable(0.0)

    def change(x):
        before = tf.identity(last)
        with tf.control_dependencies([last.assign(x[0])]):
            return {"y": x - before}

    model = model_of(tmp_path, change, [last], x=VECTOR)
    for _ in range(2):
        with refused("changes state in", "AssignVariableOp", *CURES):
            model.predict_instances([5.0])


def test_dropout_that_is_off_is_not_random(spark):
    with tf.Graph().as_default(), v1.Session() as session:
        x, rate = v1.placeholder(tf.float32, [None], "x"), v1.placeholder(tf.float32, [], "rate")
        training = v1.placeholder_with_default(False, [], "training")
        y = tf.cond(training, lambda: tf.nn.dropout(x, 0.5), lambda: tf.nn.dropout(x, rate))
        model = tfscore.from_session(session, [x, rate, training], {"y": y})
    rows, off = [float(n) for n in range(300)], {"rate": "constant(0)"}
    df = frame(spark, "x float", rows)
    for feed in off, {**off, "training": "constant(false)"}:
        scored = model.predict(df, feed=feed)
        assert column(scored) == rows
        assert scored._jdf.queryExecution().analyzed().deterministic()
    for feed in {"rate": "constant(0.5)"}, {**off, "training": "constant(true)"}:
        with job_fails("'y' changed", "RandomUniform"):
            model.predict(df, feed=feed, on_error="keep").collect()


def test_an_output_beside_a_random_one_is_scored(tmp_path):
    model = model_of(tmp_path, lambda x: {"y": x, "z": tf.random.normal(tf.shape(x))}, x=VECTOR)
    assert model.predict_instances([1.0], fetch={"y": "y"}) == [{"y": 1}]
    with refused("'z' changed"):
        model.predict_instances([1.0])


def test_a_refused_job_writes_nothing(spark, noisy, tmp_path):
    with refused("'y' changed", *CURES):
        tfscore.load(noisy).write(spark.range(9).toDF("x"), tmp_path / "out", on_error="skip")
    assert not list(tmp_path.glob("out/part-*"))


def test_python_sql_and_a_saved_stage_can_allow_it(spark, noisy, tmp_path):
    df = spark.range(9).toDF("x")
    TfScoreModel(modelPath=noisy, allowRandom=True).save(str(tmp_path / "stage"))
    for scored in [
        tfscore.load(noisy, allow_random=True).predict(df),
        spark.sql(f"FROM tf_predict(TABLE({{df}}), '{noisy}', allow_random => true)", df=df),
        TfScoreModel.load(str(tmp_path / "stage")).transform(df),
    ]:
        assert [int(y) for y in column(scored)] == list(range(9))
    with refused("allow_random is 'yes'", "True or False"):
        tfscore.load(noisy, allow_random="yes")


def test_the_command_line_can_allow_it(noisy, tmp_path):
    (tmp_path / "in.json").write_text('{"x": 3}')
    paths = "--model", noisy, "--input", tmp_path / "in.json", "--output", tmp_path / "out"
    commands.cli("predict", *paths, "--output-format", "text", "--allow-random")
    assert [int(float(line)) for line in part_lines(tmp_path / "out")] == [3]
