"""from_keras and from_session, against the model that is still in memory."""

import importlib

import numpy as np
import pytest
import tensorflow as tf

import tfscore
from tests.support.models import mlp_rows

v1 = tf.compat.v1


@pytest.fixture(params=["tf_keras", "keras"])
def keras(request, spark):
    return importlib.import_module(request.param)


def test_a_keras_model_is_scored_in_inference_mode(spark, keras):
    layers = keras.layers
    network = keras.Sequential(
        [keras.Input((4,)), layers.BatchNormalization(), layers.Dropout(0.5), layers.Dense(2)]
    )
    rows = mlp_rows(6)
    df = spark.createDataFrame([(row,) for row in rows.tolist()], "features array<float>")

    found = [row[-1] for row in tfscore.from_keras(network).predict(df).collect()]

    np.testing.assert_allclose(found, network(rows, training=False), atol=1e-5)


def assert_equals_predict(network, batch, columns, outputs=lambda found: found):
    """`columns` is `batch` under the names of the inputs; `outputs` flattens Keras's result."""
    instances = [dict(zip(columns, row)) for row in zip(*columns.values())]
    rows = tfscore.from_keras(network).predict_instances(instances)
    expected = outputs(network.predict(batch, verbose=0))
    if not isinstance(expected, dict):
        expected = {next(iter(rows[0])): expected}
    assert set(rows[0]) == set(expected)
    for name, values in expected.items():
        np.testing.assert_allclose([row[name] for row in rows], values, atol=1e-5)


def test_augmentation_is_off_at_any_depth(keras):
    layers = keras.layers
    augment = keras.Sequential([layers.RandomFlip(), layers.RandomRotation(0.2)])
    image = keras.Input((6, 6, 1), name="image")
    noisy = layers.GaussianNoise(1.0)(layers.RandomZoom(0.3)(augment(image)))
    network = keras.Model(image, layers.Dense(3)(layers.Dropout(0.5)(layers.Flatten()(noisy))))
    images = mlp_rows(8, 36).reshape(8, 6, 6, 1)
    assert_equals_predict(network, images, {"image": images})


def test_a_subclass_runs_its_own_predict_step(keras):
    class Network(keras.Model):
        def __init__(self):
            super().__init__()
            self.dropout, self.dense = keras.layers.Dropout(0.5), keras.layers.Dense(2)

        def call(self, inputs, training=True):
            return self.dense(self.dropout(inputs["b"] - 2 * inputs["a"], training=training))

        def predict_step(self, data):
            return {"p": tf.nn.softmax(self(data, training=False))}

    network, batch = Network(), {"b": mlp_rows(5), "a": mlp_rows(5, seed=2)}
    network(batch)
    names = {"a": "args_0", "b": "args_0_1"} if keras.__name__ == "keras" else {"a": "a", "b": "b"}
    assert_equals_predict(network, batch, {names[key]: batch[key] for key in batch})


def test_keras_3_inputs_keep_the_names_of_its_export_and_nested_outputs_get_paths(spark):
    import keras

    age, words, item = keras.Input((1,)), keras.Input((), dtype="string"), keras.Input((4,))
    index = keras.layers.StringLookup(vocabulary=["a", "b"])(words)
    score = keras.layers.Dense(1)(keras.layers.concatenate([age, item]))
    inputs = {"user": {"age": age, "word": words}, "item": item}
    network = keras.Model(inputs, {"heads": {"score": score}, "index": index})
    ages, texts, items = mlp_rows(3, 1), ["b", "c", "a"], mlp_rows(3)
    assert_equals_predict(
        network,
        {
            "user": {"age": tf.constant(ages), "word": tf.constant(texts)},
            "item": tf.constant(items),
        },
        {age.name: ages, words.name: texts, item.name: items},
        lambda found: {"heads_score": found["heads"]["score"], "index": found["index"]},
    )


def test_keras_inputs_and_outputs_keep_their_names(keras):
    a, b = keras.Input((4,), name="a"), keras.Input((4,), name="b")
    outputs = {
        "minus": keras.layers.Subtract(name="minus")([a, b]),
        "dense": keras.layers.Dense(3, name="dense")(b),
    }
    network = keras.Model([b, a], outputs)
    first, second = mlp_rows(2)

    (found,) = tfscore.from_keras(network).predict_instances([{"a": first, "b": second}])

    np.testing.assert_allclose(found["minus"], first - second, atol=1e-6)
    expected = network([second[None], first[None]])["dense"][0]
    np.testing.assert_allclose(found["dense"], expected, atol=1e-5)


def test_each_export_holds_the_weights_of_its_moment(keras, tmp_path):
    network = keras.Sequential([keras.Input((1,)), keras.layers.Dense(1, use_bias=False)])
    network.set_weights([np.array([[2.0]])])
    before = tfscore.from_keras(network)
    network.set_weights([np.array([[5.0]])])
    after = tfscore.from_keras(network, export_dir=tmp_path / "after")

    found = [[*model.predict_instances([[3.0]])[0].values()] for model in (before, after)]

    assert found == [[[6.0]], [[15.0]]]
    assert (tmp_path / "after" / "saved_model.pb").is_file()


def test_an_unbuilt_keras_model_is_refused(keras):
    with pytest.raises(tfscore.TfScoreError, match="not built"):
        tfscore.from_keras(keras.Sequential([keras.layers.Dense(1)]))


def test_a_path_in_place_of_a_model_or_a_session_is_refused():
    with pytest.raises(tfscore.TfScoreError, match=r"tfscore\.load"):
        tfscore.from_keras("model.keras")
    with pytest.raises(tfscore.TfScoreError, match="Session"):
        tfscore.from_session("model", "x", "y")


@pytest.fixture
def sess(spark, tmp_path):
    """Multiplies a word's line number in a vocabulary file by a variable."""
    (tmp_path / "words.txt").write_text("zero\none\ntwo\n")
    with tf.Graph().as_default() as graph:
        lines = tf.lookup.TextFileIndex
        words = tf.lookup.TextFileInitializer(
            str(tmp_path / "words.txt"), tf.string, lines.WHOLE_LINE, tf.int64, lines.LINE_NUMBER
        )
        index = v1.lookup.StaticHashTable(words, -1).lookup(v1.placeholder(tf.string, [None], "w"))
        scale = v1.Variable(1, dtype=tf.int64)
        tf.multiply(index, scale, name="scaled")
        train = scale.assign(10)
        initialize = [scale.initializer, v1.tables_initializer()]
    session = v1.Session(graph=graph)
    session.run(initialize)
    session.run(train)
    yield session
    session.close()


def test_a_session_is_scored_with_its_variables_and_its_table(sess, tmp_path):
    model = tfscore.from_session(sess, [sess.graph.get_tensor_by_name("w:0")], "scaled")
    (tmp_path / "words.txt").unlink()
    assert model.predict_instances(["two", "other"]) == [{"scaled": 20}, {"scaled": -10}]


def test_a_session_can_be_exported_twice_and_under_other_keys(sess):
    tfscore.from_session(sess, "w", "scaled")
    model = tfscore.from_session(sess, {"word": "w:0"}, {"value": "scaled:0"})
    assert model.predict_instances([{"word": "one"}]) == [{"value": 10}]


def test_a_finalized_graph_is_refused_with_the_cure(sess):
    sess.graph.finalize()
    with pytest.raises(tfscore.TfScoreError, match="checkpoint"):
        tfscore.from_session(sess, "w", "scaled")


def test_a_tensor_that_the_session_lacks_is_named(sess):
    with pytest.raises(tfscore.TfScoreError, match="scald:0"):
        tfscore.from_session(sess, "w", "scald")
