"""An export is compared with `predict`: what that refuses, lets pass, and leaves alone."""

import importlib
import random
import tempfile

import numpy as np
import pytest
import tensorflow as tf

import tfscore
from tests.support import advice
from tests.support.models import mlp_rows, reference
from tests.support.scoring import assert_rows_equal
from tfscore import _keras

X = mlp_rows(7)


@pytest.fixture(params=["tf_keras", "keras"])
def keras(request, spark):
    module = importlib.import_module(request.param)
    module.utils.set_random_seed(0)
    return module


def chain(keras, *layers, kind=None, **input_options):
    x = y = keras.Input(**{"shape": (4,), "name": "x", **input_options})
    for layer in layers:
        y = layer(y)
    return (kind or keras.Model)(x, y)


def layer_of(keras, function):
    class Own(keras.layers.Layer):
        def call(self, x):
            return function(x)

    return Own()


def input_of(folder):
    signature = tf.saved_model.load(str(folder)).signatures["serving_default"]
    (spec,) = signature.structured_input_signature[1].values()
    return spec


def assert_equals_predict(network, rows):
    """Returns the spec of the export's input."""
    with tempfile.TemporaryDirectory() as folder:
        model, spec = tfscore.from_keras(network, export_dir=folder), input_of(folder)
        assert_rows_equal(model, {spec.name: rows}, network.predict(tf.constant(rows), verbose=0))
    return spec


OWN_PREDICTS = {
    "classes": lambda predict, x: predict(x).argmax(-1),
    "scaled input": lambda predict, x: predict(x / 255),
    "a clip that small rows miss": lambda predict, x: predict(np.clip(x, -50, 50)),
    "random": lambda predict, x: predict(x + np.random.default_rng().normal(size=x.shape)),
    "a table of rows": lambda predict, x: predict(x[["a", "b", "c", "d"]].to_numpy()),
}


@pytest.mark.parametrize("name", OWN_PREDICTS)
def test_a_predict_that_does_more_is_refused_and_leaves_no_export(keras, name, tmp_path):
    class Network(keras.Model):
        def predict(self, x):
            return OWN_PREDICTS[name](super().predict, x)

    network = chain(keras, keras.layers.Dense(2), kind=Network)
    with pytest.raises(tfscore.TfScoreError, match=rf"'{network.name}'.*made-up.*predict_step"):
        tfscore.from_keras(network, export_dir=tmp_path / "out")
    assert not (tmp_path / "out").exists()


def test_the_same_work_in_predict_step_is_exported_under_a_predict_that_adds_nothing(keras):
    class Network(keras.Model):
        def predict_step(self, x):
            return tf.argmax(self(tf.clip_by_value(x, -50, 50) / 255), -1)

        def predict(self, *args, **options):
            return super().predict(*args, **options)

    assert_equals_predict(chain(keras, keras.layers.Dense(5), kind=Network), X * 100)


def test_a_call_that_differs_under_predict_is_refused_until_it_takes_training(spark):
    import keras

    class Shift(keras.layers.Layer):
        def call(self, x, training=True):
            return x + 1 if training else x

    class Network(keras.Model):
        def __init__(self):
            super().__init__()
            self.shift = Shift()

        def call(self, x):
            return self.shift(x)

    class Cured(Network):
        def call(self, x, training=False):
            return self.shift(x, training=training)

    network, cured = Network(), Cured()
    network(X), cured(X)
    with pytest.raises(tfscore.TfScoreError, match=r"differs from its predict.*`training`"):
        tfscore.from_keras(network)
    assert_equals_predict(cured, X)


def test_a_model_that_no_graph_can_hold_is_refused_with_the_cause(keras):
    class Network(keras.Model):
        def predict_step(self, x):
            return self(x).numpy()

    with pytest.raises(tfscore.TfScoreError, match=r"no attribute 'numpy'.*tensor ops") as caught:
        tfscore.from_keras(chain(keras, keras.layers.Dense(2), kind=Network))
    assert len(str(caught.value)) < 500


def lookups(keras):
    layers = keras.layers
    words = layers.TextVectorization(vocabulary=["the", "a"], output_sequence_length=3)
    text, number = keras.Input((1,), dtype="string"), keras.Input((), dtype="int64")
    index = layers.IntegerLookup(vocabulary=[0, 1, 7], num_oov_indices=0)(number)
    return keras.Model([text, number], [layers.Embedding(4, 2)(words(text)), index])


def nested(keras):
    a, b, c = (keras.Input((2,), name=name) for name in "cab")
    outputs = {"z": keras.layers.Dense(1)(a), "heads": [keras.layers.Subtract()([b, c]), b * 2]}
    return keras.Model({"one": a, "two": b, "three": c}, outputs)


def half_precision(keras):
    layers = [keras.layers.Dense(64, "gelu", dtype="mixed_bfloat16") for _ in range(4)]
    return chain(keras, *layers, keras.layers.Dense(2, dtype="mixed_float16"))


def dropout_left_on(keras):
    x = keras.Input((4,))
    return keras.Model(x, keras.layers.Dropout(0.5)(keras.layers.Dense(8)(x), training=True))


def of(function, **input_options):
    return lambda keras: chain(keras, layer_of(keras, function), **input_options)


SOUND = {
    "lookups": lookups,
    "nested": nested,
    "half precision": half_precision,
    "dropout left on": dropout_left_on,
    "a coin for the batch": of(lambda x: x + tf.round(tf.random.uniform([]))),
    "one id": lambda keras: chain(keras, keras.layers.Embedding(1, 2), dtype="int32"),
    "ids as floats": lambda keras: chain(keras, keras.layers.Embedding(2, 2), shape=(None,)),
    "large images": lambda keras: chain(keras, keras.layers.Conv2D(1, 40), shape=(None, None, 1)),
    "NaN and infinity": of(lambda x: tf.concat([tf.math.log(x - 1), x / 0], 1)),
    "numbers as text": of(tf.strings.to_number, dtype="string"),
    "text as output": of(tf.strings.upper, dtype="string"),
    "flags": of(tf.logical_not, dtype="bool"),
}


@pytest.mark.parametrize("name", SOUND)
def test_a_sound_model_is_compared_and_passes(keras, name, tmp_path):
    assert _keras.export(SOUND[name](keras), str(tmp_path))


def test_a_model_that_takes_no_made_up_rows_is_exported(keras, tmp_path):
    def euros(text):
        return tf.strings.to_number(tf.strings.split(text).to_tensor()[:, 1] + "e0") + 1

    network = of(euros, shape=(), dtype="string")(keras)
    assert not _keras.export(network, str(tmp_path))
    assert_equals_predict(network, ["EUR 2.5", "EUR 7"])


def test_a_subclass_gets_the_type_of_input_that_it_takes(keras):
    class Network(keras.Model):
        def __init__(self):
            super().__init__()
            self.index = keras.layers.StringLookup(vocabulary=["a", "b"])

        def call(self, words):
            return self.index(tf.strings.lower(words))

    network = Network()
    network(tf.constant(["a"]))
    assert_equals_predict(network, ["B", "c", "a"])


def subclass_of(function, *layers):
    """A Keras 3 model with no keras.Input, whose call is `function(x, *layers)`."""
    import keras

    class Network(keras.Model):
        def __init__(self):
            super().__init__()
            self.parts = list(layers)

        def call(self, x):
            return function(x, *self.parts)

    return Network()


def assert_refused_until_types_are_stated(network, rows):
    import keras

    expected = network.predict(tf.nest.map_structure(tf.constant, rows), verbose=0)
    with pytest.raises(tfscore.TfScoreError, match="State each input's type") as caught:
        tfscore.from_keras(network)

    def stated(name, x):
        names = {"keras": keras, "shape": x.shape[1:], "dtype": x.dtype.name, "name": name}
        exec(advice.command(caught, "i = keras.Input", "dtype", "name"), names)
        return names["i"]

    named = rows if isinstance(rows, dict) else {"x": rows}
    inputs = {name: stated(name, tf.constant(x)) for name, x in named.items()}
    i = inputs if isinstance(rows, dict) else inputs["x"]
    whole = eval(advice.command(caught, "keras.Model"), {"keras": keras, "model": network, "i": i})
    assert_rows_equal(tfscore.from_keras(whole), named, expected)


def bucket(ids):
    return tf.cast(tf.strings.to_hash_bucket_fast(tf.strings.as_string(ids), 1000), tf.float32)


PIXELS, IDS = np.array([[200, 3], [0, 255]], "uint8"), np.array([17, 4242])
WEIGHTS = np.array([0.5, 2], "float32")
AMBIGUOUS = {
    "pixels": (lambda x: tf.image.convert_image_dtype(x, tf.float32), PIXELS),
    "a branch on the type": (lambda x: x / 255 if x.dtype == tf.uint8 else x, PIXELS),
    "hashed ids": (bucket, IDS),
    "hashed ids and floats": (lambda x: bucket(x["id"]) * x["w"], {"id": IDS, "w": WEIGHTS}),
}


@pytest.mark.parametrize("name", AMBIGUOUS)
def test_a_subclass_that_tells_types_apart_is_refused_until_they_are_stated(spark, name):
    function, rows = AMBIGUOUS[name]
    assert_refused_until_types_are_stated(subclass_of(function), rows)


def test_a_subclass_of_text_and_numbers_is_refused_until_their_types_are_stated(spark):
    from keras import layers

    network = subclass_of(
        lambda x, index, embed: embed(index(x["word"])) * x["w"][:, None],
        layers.StringLookup(vocabulary=["a", "b"]),
        layers.Embedding(3, 2),
    )
    rows = {"word": np.array(["b", "a"], object), "w": WEIGHTS}
    assert_refused_until_types_are_stated(network, rows)


ORDINARY = {
    "scaled": lambda x: x / 255,
    "wraps around in uint8": lambda x: tf.reduce_sum(x * 2 - 1, 1, keepdims=True),
    "rounds down in integers": lambda x: x - tf.reduce_mean(x, 1, keepdims=True),
    "wraps around, with an op that integers skip": lambda x: tf.round(x * 2),
    "rounds down, with an op that integers skip": lambda x: tf.round(tf.reduce_mean([x, x * 2], 0)),
    "a factor in the input's type": lambda x: x * tf.cast(0.5, x.dtype),
}


@pytest.mark.parametrize("name", ORDINARY)
def test_a_subclass_that_merely_takes_integers_too_gets_floats(spark, name):
    import keras

    network = subclass_of(lambda x, dense: dense(ORDINARY[name](x)), keras.layers.Dense(2))
    network(X)
    assert assert_equals_predict(network, X).dtype == tf.float32


def test_a_subclass_that_takes_no_made_up_rows_gets_the_type_that_can_run(spark):
    import keras

    index = keras.layers.StringLookup(vocabulary=["EUR", "USD"], num_oov_indices=0)
    network = subclass_of(lambda x, index: index(x), index)
    network(tf.constant(["EUR"]))
    assert assert_equals_predict(network, ["USD", "EUR"]).dtype == tf.string


def test_the_check_leaves_states_seeds_and_history_as_they_were(keras, tmp_path):
    def make():
        keras.utils.set_random_seed(0)
        x = keras.Input((2, 2), batch_size=7, name="x")
        hidden = keras.layers.LSTM(3, stateful=True)(x)
        network = keras.Model(x, keras.layers.Dropout(0.5, seed=1)(hidden, training=True))
        network.predict(rows, verbose=0)
        return network

    def sequel(network):
        return network.predict(rows, verbose=0).tolist(), random.random(), np.random.random()

    rows = X.reshape(7, 2, 2)
    expected = sequel(make())
    network = make()
    network.history = history = keras.callbacks.History()

    _keras.export(network, str(tmp_path))

    assert network.history is history
    assert sequel(network) == expected


@pytest.mark.parametrize("name", ["x", None])
def test_a_stateful_model_keeps_its_batch_size_and_its_state(keras, name, tmp_path):
    start = keras.Input((2, 2), batch_size=7, name=name)
    network = keras.Sequential([start, keras.layers.GRU(3, stateful=True)])
    rows = X.reshape(7, 2, 2)
    network.predict(rows, verbose=0)

    _keras.export(network, str(tmp_path))

    spec = input_of(tmp_path)
    assert spec.shape == (7, 2, 2)
    (found,) = reference(tmp_path, **{spec.name: rows}).values()
    np.testing.assert_allclose(found, network.predict(rows, verbose=0), atol=1e-5)


def test_a_stated_batch_size_is_kept_with_the_usual_names(keras, tmp_path):
    double = layer_of(keras, lambda x: tf.reshape(x, [x.shape[0], 2, 2]) * 2)
    network = chain(keras, double, keras.layers.Dense(2, name="head"), batch_size=3)

    model = tfscore.from_keras(network, export_dir=tmp_path)

    expected = network.predict(np.resize(X, (9, 4)), batch_size=3, verbose=0)[:7]
    name = "output_0" if keras.__name__ == "keras" else "head"
    assert_rows_equal(model, {"x": X}, {name: expected})
    assert input_of(tmp_path).shape == (3, 4)


@pytest.mark.parametrize(("rows", "kept"), [(-1, None), (7, 7)])
def test_the_size_of_a_first_call_is_kept_only_if_the_model_needs_it(keras, rows, kept):
    fold = layer_of(keras, lambda x: tf.reshape(x, [rows, 2, 2]))
    network = keras.Sequential([keras.layers.Dense(4), fold])
    network(X)
    assert assert_equals_predict(network, X).shape[0] == kept


def test_a_stateful_subclass_of_keras_2_keeps_the_names_of_its_export(tmp_path):
    import tf_keras

    class Network(tf_keras.Model):
        def __init__(self):
            super().__init__()
            self.reader = tf_keras.layers.GRU(2, stateful=True)

        def call(self, x):
            return self.reader(x), {"twice": [x, 2 * x]}

    network, rows = Network(), X.reshape(7, 2, 2)
    network(rows)
    network.save(tmp_path / "theirs")

    _keras.export(network, str(tmp_path / "ours"))

    ours, theirs = (reference(tmp_path / name, input_1=rows) for name in ("ours", "theirs"))
    assert set(ours) == set(theirs)
    assert input_of(tmp_path / "ours").shape[0] == 7
