"""A stock export from each family of image networks, and two that mix a network with other work.

Each is kept under build/, with its input rows and TensorFlow's own results, until this file or
TensorFlow changes.
"""

import functools
import hashlib
import importlib.metadata
import io
import shutil
from pathlib import Path

import numpy as np
import pyarrow.parquet

from tests.support import ROOT, images

ROWS, SIZE, CLASSES = 16, 96, 10
# The smallest member of each. Keras 3 has dropped two families of Keras 2.
KERAS_3 = [
    *("ConvNeXtTiny", "DenseNet121", "EfficientNetB0", "EfficientNetV2B0", "InceptionResNetV2"),
    *("InceptionV3", "MobileNet", "MobileNetV2", "MobileNetV3Small", "NASNetMobile", "ResNet50"),
    *("ResNet50V2", "VGG16", "VGG19", "Xception"),
]
KERAS_2 = ["RegNetX002", "RegNetY002", "ResNetRS50"]


def network(name):
    """The network with random weights, and rows for it."""
    keras = importlib.import_module("keras" if name in KERAS_3 else "tf_keras")
    keras.utils.set_random_seed(0)
    build, random = getattr(keras.applications, name), np.random.default_rng(0)
    model = build(weights=None, input_shape=(SIZE, SIZE, 3), classes=CLASSES)
    # Biases and scales start as constants, often zero, which would hide a mistake with them.
    for weight in model.trainable_weights:
        if len(weight.shape) == 1:
            weight.assign_add(random.normal(0, 0.05, weight.shape).astype(np.float32))
    preprocess = importlib.import_module(build.__module__).preprocess_input
    x = np.ascontiguousarray(preprocess(images.photographs(2 * ROWS, SIZE).astype(np.float32)))
    images.calibrate(model, x)
    return model, x[:ROWS]


def application(name, path):
    model, x = network(name)
    model.export(str(path))
    return {"x": x}, model(x, training=False)


def jpeg_decoding(path):
    import tensorflow as tf
    from PIL import Image

    from tests.support.models import export

    def pixels(jpeg):
        return tf.image.resize(tf.io.decode_jpeg(jpeg, channels=3), [SIZE, SIZE]) / 127.5 - 1

    def classify(jpeg):
        x = tf.map_fn(pixels, jpeg, fn_output_signature=tf.TensorSpec([SIZE, SIZE, 3]))
        return {"y": model(x, training=False)}

    def encoded(photo):
        Image.fromarray(photo).save(stream := io.BytesIO(), "JPEG")
        return stream.getvalue()

    model, _ = network("ResNet50V2")
    variables = [variable.value for variable in model.variables]
    export(path, classify, variables, jpeg=tf.TensorSpec([None], tf.string))
    jpegs = np.array([encoded(photo) for photo in images.photographs(ROWS, 128)], object)
    return {"jpeg": jpegs}, classify(tf.constant(jpegs))["y"]


def string_lookups(path):
    import keras
    import tensorflow as tf

    keras.utils.set_random_seed(0)
    layers, random, words = keras.layers, np.random.default_rng(0), [f"w{n}" for n in range(50)]
    numbers = keras.Input([8], name="numbers")
    city, plan = (keras.Input([], dtype="string", name=name) for name in ("city", "plan"))
    parts = [
        layers.Normalization(mean=1.0, variance=4.0)(numbers),
        layers.Embedding(41, 8)(layers.StringLookup(vocabulary=words[:40])(city)),
        layers.StringLookup(vocabulary=words[:5], output_mode="one_hot")(plan),
    ]
    x = layers.Concatenate()(parts)
    for _ in range(4):
        x = layers.Dense(1024, "relu")(x)
    model = keras.Model([city, numbers, plan], layers.Dense(3)(x))
    model.export(str(path))
    cities, plans = (random.choice(words[:count], 2048).astype(object) for count in (50, 6))
    rows = {"city": cities, "numbers": random.random((2048, 8), np.float32), "plan": plans}
    return rows, model([tf.constant(values) for values in rows.values()])


# Each exports a model, and returns rows for it, by input, and TensorFlow's results for them.
EXPORTS = {
    **{name: functools.partial(application, name) for name in KERAS_3 + KERAS_2},
    "jpeg_decoding": jpeg_decoding,
    "string_lookups": string_lookups,
}


def exported(name):
    """A folder with the `model`, its `rows.parquet` and its one output in `expected.npy`."""
    versions = [importlib.metadata.version(each) for each in ("keras", "tf-keras")]
    recipe = Path(__file__).read_text() + Path(images.__file__).read_text() + str(versions)
    folder = ROOT / "build" / "families" / hashlib.sha256(recipe.encode()).hexdigest()[:12] / name
    if not (folder / "expected.npy").exists():
        shutil.rmtree(folder, ignore_errors=True)
        folder.mkdir(parents=True)
        inputs, expected = EXPORTS[name](folder / "model")
        columns = {k: list(v.reshape(len(v), -1) if v.ndim > 1 else v) for k, v in inputs.items()}
        pyarrow.parquet.write_table(pyarrow.table(columns), folder / "rows.parquet")
        np.save(folder / "expected.npy", expected)
    return folder


def score(model, folder, outputs):
    """The report of the job that writes `outputs/second`. The first is the translation's trial."""
    rows = folder / "rows.parquet"
    size = pyarrow.parquet.read_metadata(rows).num_rows // 8
    for output in "first", "second":
        report = model.predict_files(
            rows, outputs / output, output_format="parquet", batch_size=size
        )
    return report
