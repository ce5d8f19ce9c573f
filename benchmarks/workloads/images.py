"""JPEG bytes through image classifiers that decode them in their graphs."""

import numpy as np

from benchmarks import HOME, peers
from benchmarks.workload import Contender, Target, Workload, made


def photographs(tf, count):
    """Crops of the two photographs that scikit-learn ships, as JPEGs of 320 by 240."""
    from sklearn.datasets import load_sample_images

    random, photos = np.random.default_rng(0), load_sample_images().images
    corners = random.integers(0, [427 - 240, 640 - 320], (count, 2))
    crops = [photos[n % 2][y : y + 240, x : x + 320] for n, (y, x) in enumerate(corners)]
    return [tf.io.encode_jpeg(crop, quality=90).numpy() for crop in crops]


def make(folder, architecture, rows):
    tf = peers.tensorflow()
    import tf_keras as keras

    from tests.support.models import export

    def pixels(jpegs):
        def decode(jpeg):
            return tf.image.resize(tf.io.decode_jpeg(jpeg, channels=3), [224, 224]) / 127.5 - 1

        return tf.map_fn(decode, jpegs, fn_output_signature=tf.TensorSpec([224, 224, 3]))

    keras.utils.set_random_seed(0)
    network = getattr(keras.applications, architecture)(weights=None, classifier_activation=None)
    jpegs = photographs(tf, rows)
    # The weights are random, which costs the same. Real statistics keep the activations in range.
    for layer in network.layers:
        if isinstance(layer, keras.layers.BatchNormalization):
            layer.momentum = 0.0
    network(pixels(tf.constant(jpegs[:16])), training=True)

    def classify(x):
        return {"y": tf.reduce_max(network(pixels(x), training=False), axis=1, keepdims=True)}

    export(folder / "model", classify, network.variables, x=tf.TensorSpec([None], tf.string))
    peers.write_parquet(folder / "data", {"id": np.arange(rows), "x": jpegs})
    peers.write_calls(folder, [1, 2, 4, 8, 16], lambda count: {"x": jpegs[:count]})


def workload(title, architecture, rows, batch):
    """`batch` is the size at which the model, as exported, runs fastest."""
    model, data = HOME / architecture / "model", HOME / architecture / "data"
    scorers = {
        "tfscore": peers.with_tfscore(model),
        "TensorFlow Java": peers.with_tensorflow_java(model, batch),
        "mapInArrow": peers.with_map_in_arrow(model, batch),
        "predict_batch_udf": peers.with_predict_batch_udf(model, batch),
    }
    return Workload(
        f"{title} from JPEG bytes",
        rows,
        lambda: made(architecture, lambda folder: make(folder, architecture, rows)),
        [Contender(name, peers.frame_job(score, data)) for name, score in scorers.items()],
        [Target(list(scorers)[1:], 1.2)],
        bare=architecture,
    )


RESNET = workload("ResNet-50", "ResNet50", rows=128, batch=8)
MOBILENET = workload("MobileNetV2", "MobileNetV2", rows=512, batch=2)
