"""Saves models with the MLflow and the TensorFlow of this Python: `python record.py`.

Run it in environments of older releases. Each folder gets MLflow's own results, in `expected.json`.
"""

import json
import tempfile
from pathlib import Path

import mlflow.keras
import mlflow.pyfunc
import mlflow.tensorflow
import numpy as np
import tensorflow as tf

X = np.array([[0.5, -1.0, 2.0, 0.0], [3.0, 0.25, -2.0, 1.0]], "float32")
FOLDER = Path(__file__).parent / f"mlflow-{mlflow.__version__}-tensorflow-{tf.__version__}"
QUICKLY = {"pip_requirements": []}


class Module(tf.Module):
    def __init__(self):
        self.weights = tf.Variable(np.arange(8, dtype="float32").reshape(4, 2))

    @tf.function(input_signature=[tf.TensorSpec([None, 4], name="x")])
    def __call__(self, x):
        return x @ self.weights


def save_with_mlflow_1(network):
    for kind in "tf", "h5":
        mlflow.keras.save_model(network, FOLDER / f"keras-{kind}", save_format=kind, **QUICKLY)
    module = Module()
    negated = tf.function(lambda x: -module(x)).get_concrete_function(tf.TensorSpec([None, 4]))
    with tempfile.TemporaryDirectory() as folder:
        signatures = {"serving_default": module.__call__, "negated": negated}
        tf.saved_model.save(module, folder, signatures=signatures)
        mlflow.tensorflow.save_model(
            tf_saved_model_dir=folder,
            tf_meta_graph_tags=["serve"],
            tf_signature_def_key="negated",
            path=str(FOLDER / "signature"),
            **QUICKLY,
        )


def save_with_mlflow_2(network):
    mlflow.tensorflow.save_model(network, FOLDER / "keras", **QUICKLY)
    mlflow.tensorflow.save_model(Module(), FOLDER / "module", **QUICKLY)
    if tf.__version__ < "2.16":
        as_h5 = {"keras_model_kwargs": {"save_format": "h5"}}
        mlflow.tensorflow.save_model(network, FOLDER / "keras-h5", **as_h5, **QUICKLY)
    else:
        signature = mlflow.models.infer_signature(X)
        exported = {"save_exported_model": True, "signature": signature}
        mlflow.keras.save_model(network, FOLDER / "keras-exported", **exported, **QUICKLY)


def main():
    layers = [tf.keras.Input((4,), name="x"), tf.keras.layers.Dense(2, "hard_sigmoid")]
    network = tf.keras.Sequential(layers)
    FOLDER.mkdir()
    (save_with_mlflow_1 if mlflow.__version__ < "2" else save_with_mlflow_2)(network)
    expected = {}
    for folder in sorted(FOLDER.iterdir()):
        pyfunc = mlflow.pyfunc.load_model(str(folder))
        y = (
            pyfunc.predict({"x": X})["output_0"]
            if folder.name == "signature"
            else pyfunc.predict(X)
        )
        expected[folder.name] = np.asarray(y).tolist()
    network.save(str(FOLDER / "file.keras"))
    expected["file.keras"] = network.predict(X).tolist()
    (FOLDER / "expected.json").write_text(json.dumps({"x": X.tolist(), "y": expected}))
    for name in "conda.yaml", "python_env.yaml", "requirements.txt", "*.cloudpickle":
        for file in FOLDER.rglob(name):
            file.unlink()


if __name__ == "__main__":
    main()
