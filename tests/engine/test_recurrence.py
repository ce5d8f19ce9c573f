"""LSTM and GRU layers become one op of ONNX Runtime's, with Keras' own results."""

import numpy as np
import pytest

import tfscore

pytestmark = pytest.mark.usefixtures("spark")


def layers_of(keras, random):
    """Each way to call a recurrent layer, by the name of its output."""
    lstm, gru, both = keras.layers.LSTM, keras.layers.GRU, keras.layers.Bidirectional

    def units():
        return int(random.integers(1, 12))

    return {
        "last": lstm(units()),
        "sequence": lstm(units(), return_sequences=True, activation="relu", use_bias=False),
        "dropped": lstm(units(), go_backwards=True, recurrent_dropout=0.1, return_state=True),
        "both": both(lstm(units(), return_sequences=True)),
        "gru": both(gru(units())),
        "reset_before": gru(units(), reset_after=False, return_sequences=True),
        "gru_dropped": gru(units(), recurrent_dropout=0.1, return_sequences=True),
    }


@pytest.mark.parametrize(
    ("package", "masked"),
    [
        ("keras", True),
        pytest.param("tf_keras", False, marks=pytest.mark.all),
        pytest.param("keras", False, marks=pytest.mark.all),
        pytest.param("tf_keras", True, marks=pytest.mark.all),
    ],
)
def test_recurrent_layers_are_translated_whatever_steps_are_masked(tmp_path, package, masked):
    keras, random = __import__(package), np.random.default_rng(0)
    ids = keras.Input((None if masked else 7,), dtype="int32", name="ids")
    x = keras.layers.Embedding(5, 6, mask_zero=masked)(ids)
    outputs = {name: layer(x) for name, layer in layers_of(keras, random).items()}
    outputs["stated"] = keras.layers.GRU(outputs["last"].shape[1])(x, initial_state=outputs["last"])
    outputs["dropped"], _, outputs["memory"] = outputs["dropped"]
    network = keras.Model(ids, outputs)
    network.set_weights([random.normal(0, 0.4, weight.shape) for weight in network.get_weights()])
    network.export(str(tmp_path / "model"))

    rows = random.integers(0, 5, (60, 7))
    rows[-3], rows[-2, :4], rows[-1, 3:] = 0, 0, 0
    model = tfscore.load(tmp_path / "model", engine="onnxruntime")
    assert "LSTM" in model.explain()
    assert "While" not in model.explain()
    df = tfscore.session().createDataFrame([(row,) for row in rows.tolist()], "ids array<int>")
    report = model.write(df.coalesce(1), tmp_path / "out", output_format="parquet", batch_size=6)
    assert report.engine == "onnxruntime"
    found = tfscore.session().read.parquet(str(tmp_path / "out")).collect()
    for name, expected in network(rows).items():
        np.testing.assert_allclose([row[name] for row in found], expected, atol=2e-5, err_msg=name)
