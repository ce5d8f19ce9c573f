"""`from_keras` on the backend in KERAS_BACKEND. test_other_packages.py runs this file."""

import contextlib

import keras
import numpy as np
import pytest

import tfscore
from tests.support import advice
from tests.support.scoring import assert_rows_equal
from tfscore import _backends

pytestmark = pytest.mark.usefixtures("spark")
layers = keras.layers
X = np.random.default_rng(0).normal(size=(5, 4)).astype("float32")


@pytest.fixture(autouse=True)
def seed():
    assert keras.backend.backend() != "tensorflow"
    keras.utils.set_random_seed(0)


def network_of(layer):
    return keras.Sequential([keras.Input((4,), name="x"), layer])


def test_stock_layers_equal_predict(tmp_path):
    photo, ids = keras.Input((6, 6, 1), name="photo"), keras.Input((3,), dtype="int32", name="ids")
    seen = layers.BatchNormalization()(layers.Conv2D(2, 3)(layers.RandomFlip()(photo)))
    read = layers.LSTM(3)(layers.Embedding(5, 4)(ids))
    both = layers.Dropout(0.5)(layers.concatenate([layers.Flatten()(seen), read]))
    network = keras.Model({"photo": photo, "ids": ids}, {"score": layers.Dense(2)(both)})
    random = np.random.default_rng(0)
    rows = {"photo": random.random((5, 6, 6, 1), "float32"), "ids": random.integers(0, 5, (5, 3))}

    model = tfscore.from_keras(network, export_dir=tmp_path / "new" / "model")

    assert_rows_equal(model, rows, network.predict(rows, verbose=0))


def test_a_subclass_with_a_layer_and_an_activation_of_its_own_equals_predict():
    def cube(x):
        return keras.ops.power(x, 3)

    class Swing(layers.Layer):
        def call(self, x):
            return keras.ops.sin(x)

    class Network(keras.Model):
        def __init__(self, **options):
            super().__init__(**options)
            self.inner = keras.Sequential([layers.Dense(3, cube), Swing()])

        def call(self, x):
            return self.inner(x)

    network = Network()
    expected = network.predict(X, verbose=0)
    assert_rows_equal(tfscore.from_keras(network), {"args_0": X}, expected, 1e-4)


def test_a_layer_in_the_backends_own_ops_is_refused():
    class Native(layers.Layer):
        def call(self, x):
            return x.cumsum(1)

    with pytest.raises(tfscore.TfScoreError, match=r"backend.*cumsum.*keras\.ops"):
        tfscore.from_keras(network_of(Native()))


def test_a_layer_of_keras_that_differs_on_tensorflow_is_told_to_save(tmp_path, monkeypatch):
    network = network_of(layers.ReLU())
    monkeypatch.chdir(tmp_path)
    # The process that exports has the layer as it was.
    monkeypatch.setattr(layers.ReLU, "call", lambda _self, inputs: 2 * inputs)
    with pytest.raises(tfscore.TfScoreError, match="differs from its predict") as caught:
        tfscore.from_keras(network)
    exec(advice.command(caught, "model.save"), {"model": network})
    assert_rows_equal(tfscore.load(tmp_path / "model.keras"), {"x": X}, np.maximum(X, 0))


def test_a_layer_of_the_users_that_differs_on_tensorflow_is_not_told_to_save(tmp_path):
    class Fickle(layers.Layer):
        def call(self, x):
            return x * (1 if keras.backend.backend() == "tensorflow" else 2)

    network = network_of(Fickle())
    with pytest.raises(tfscore.TfScoreError, match=r"differs.*KERAS_BACKEND=tensorflow") as caught:
        tfscore.from_keras(network)
    assert "model.save" not in str(caught.value)
    network.save(tmp_path / "model.keras")
    with pytest.raises(tfscore.TfScoreError, match="Fickle"):
        tfscore.load(tmp_path / "model.keras")


def test_the_check_leaves_a_state_as_it_was(tmp_path):
    start = keras.Input((2, 2), batch_size=5)
    network = keras.Sequential([start, layers.GRU(3, stateful=True)])
    network.predict(X.reshape(5, 2, 2), verbose=0)
    variables = [*network.variables, *network.layers[0].states]
    before = [variable.numpy().tolist() for variable in variables]
    # On JAX, predict carries no state from one batch to the next, as the export would.
    refusal = pytest.raises(tfscore.TfScoreError, match="differs from its predict")
    with refusal if keras.backend.backend() == "jax" else contextlib.nullcontext():
        _backends.export(network, str(tmp_path / "model"))
    assert [variable.numpy().tolist() for variable in variables] == before
