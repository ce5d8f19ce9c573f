"""TensorFlow runs a folder's graph, for a declined row or when asked, as it runs the original."""

import keras
import numpy as np
import pytest
import tensorflow as tf

import tfscore
from tests.support.models import mlp_rows, reference

pytestmark = pytest.mark.usefixtures("spark")
layers = keras.layers
NETWORKS = {
    "fused products": lambda: [layers.Flatten(), layers.Dense(8, "relu"), layers.Dense(2)],
    "a loop over variables": lambda: [layers.GRU(5), layers.Dense(2)],
    "a grouped convolution": lambda: [layers.Conv1D(4, 2, groups=2, activation="tanh")],
    "a grouped convolution of pixels": lambda: [
        layers.Reshape((2, 3, 4)),
        layers.Conv2D(4, 2, groups=2, activation="tanh"),
    ],
}


@pytest.mark.parametrize("engine", ["auto", "tensorflow"])
@pytest.mark.parametrize("network", NETWORKS)
def test_a_row_with_a_nan_gets_the_originals_result(network, engine, tmp_path):
    keras.utils.set_random_seed(0)
    model = keras.Sequential([keras.Input((6, 4)), *NETWORKS[network]()])
    signature = [tf.TensorSpec([None, 6, 4], name="x")]
    model.export(tmp_path / "model", input_signature=signature, verbose=False)
    tfscore.load(tmp_path / "model").compile(tmp_path / "compiled")
    x = mlp_rows(3, 24).reshape(3, 6, 4)
    x[1, 0, 0] = np.nan

    found = tfscore.load(tmp_path / "compiled", engine=engine).predict_instances(x.tolist())

    expected = reference(tmp_path / "model", x=x)["output_0"]
    np.testing.assert_allclose([row["output_0"] for row in found], expected, atol=1e-5)
