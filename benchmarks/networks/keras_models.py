"""Networks from Keras. Their weights are random, which costs the same, except MNIST's."""

import numpy as np

from tests.support import images

STEPS, WORDS, CATEGORIES = 64, 20_000, 10_000


def _keras():
    import keras

    keras.utils.set_random_seed(0)
    return keras, keras.layers, np.random.default_rng(0)


def _export(model, folder):
    model.export(str(folder / "model"), verbose=False)


def application(architecture, folder, rows):
    keras, _, _ = _keras()
    build = getattr(keras.applications, architecture)
    preprocess = __import__(build.__module__, fromlist=["_"]).preprocess_input
    x = preprocess(images.photographs(rows, 224).astype(np.float32))
    model = build(weights=None)
    images.calibrate(model, x[:8])
    _export(model, folder)
    # Keras numbers its inputs, so the name is known only from the export.
    return {_only_input(folder): np.ascontiguousarray(x)}


def _only_input(folder):
    from tensorflow.core.protobuf.saved_model_pb2 import SavedModel

    saved = SavedModel.FromString((folder / "model" / "saved_model.pb").read_bytes())
    (name,) = saved.meta_graphs[0].signature_def["serving_default"].inputs
    return name


def mlp(folder, rows):
    keras, layers, random = _keras()
    dense = [layers.Dense(128, "relu"), layers.Dense(64, "relu"), layers.Dense(1, "sigmoid")]
    _export(keras.Sequential([keras.Input([64], name="x"), *dense]), folder)
    return {"x": random.normal(size=(rows, 64)).astype(np.float32)}


def mnist_cnn(folder, rows):
    """The examples' own, from Keras 2."""
    from examples import mnist

    mnist.export_cnn(folder / "model", epochs=1)
    digits = mnist.as_input(mnist.digits()[0][0])
    return {"conv2d_input": digits[np.arange(rows) % len(digits)]}


def colour_cnn(folder, rows):
    """The network of TensorFlow's CIFAR-10 tutorial."""
    keras, layers, _ = _keras()
    stack = [
        keras.Input([32, 32, 3], name="x"),
        *(layers.Conv2D(32, 3, activation="relu"), layers.MaxPooling2D()),
        *(layers.Conv2D(64, 3, activation="relu"), layers.MaxPooling2D()),
        *(layers.Conv2D(64, 3, activation="relu"), layers.Flatten()),
        *(layers.Dense(64, "relu"), layers.Dense(10)),
    ]
    _export(keras.Sequential(stack), folder)
    return {"x": images.photographs(rows, 32).astype(np.float32) / 255}


def lstm_model():
    keras, layers, _ = _keras()
    stack = [
        keras.Input([STEPS], dtype="int32", name="x"),
        layers.Embedding(WORDS, 64),
        layers.Bidirectional(layers.LSTM(64)),
        layers.Dense(1, "sigmoid"),
    ]
    return keras.Sequential(stack)


def lstm(folder, rows):
    _export(lstm_model(), folder)
    return {"x": np.random.default_rng(0).integers(0, WORDS, (rows, STEPS), np.int32)}


def cross(folder, rows):
    """Deep and cross, over Criteo's kind of row: 13 numbers and 26 categories."""
    keras, layers, random = _keras()
    numbers = keras.Input([13], name="numbers")
    ids = {f"c{n:02}": keras.Input([], dtype="int32", name=f"c{n:02}") for n in range(26)}
    embeddings = [layers.Embedding(CATEGORIES, 16)(each) for each in ids.values()]
    first = crossed = deep = layers.Concatenate()([numbers, *embeddings])
    for _ in range(2):
        crossed = first * layers.Dense(first.shape[-1])(crossed) + crossed
    for units in 256, 128:
        deep = layers.Dense(units, "relu")(deep)
    score = layers.Dense(1, "sigmoid")(layers.Concatenate()([crossed, deep]))
    _export(keras.Model({"numbers": numbers, **ids}, score), folder)
    columns = {name: random.integers(0, CATEGORIES, rows, np.int32) for name in ids}
    return {"numbers": random.normal(size=(rows, 13)).astype(np.float32), **columns}
