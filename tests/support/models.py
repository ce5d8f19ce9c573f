"""Exports small models, and runs them through TensorFlow's Python API for the expected values."""

import dataclasses
from pathlib import Path

import numpy as np
import tensorflow as tf


def export(path, function, track=(), **inputs):
    """Saves `function(**inputs) -> dict` as a SavedModel; `track` is its variables and tables."""
    module = tf.Module()
    module.tracked = list(track)
    module.serve = tf.function(function)
    specs = {name: tf.TensorSpec.from_spec(spec, name) for name, spec in inputs.items()}
    tf.saved_model.save(module, str(path), signatures=module.serve.get_concrete_function(**specs))
    return path


def reference(path, signature="serving_default", **inputs):
    """TensorFlow's own outputs for a SavedModel, as NumPy arrays by key."""
    loaded = tf.saved_model.load(str(path))
    function = loaded.signatures[signature]
    specs = function.structured_input_signature[1]
    tensors = {name: tf.constant(value, specs[name].dtype) for name, value in inputs.items()}
    return {key: value.numpy() for key, value in function(**tensors).items()}


def export_mlp(path, sizes=(4, 8, 2), seed=0):
    """A ReLU network from the float input `x` [N, sizes[0]] to the output `y` [N, sizes[-1]]."""
    random = np.random.default_rng(seed)
    shapes = list(zip(sizes, sizes[1:]))
    weights = [tf.Variable(random.normal(0, s[0] ** -0.5, s), dtype=tf.float32) for s in shapes]
    biases = [tf.Variable(random.normal(0, 0.1, s[1]), dtype=tf.float32) for s in shapes]

    def forward(x):
        for weight, bias in zip(weights[:-1], biases):
            x = tf.nn.relu(x @ weight + bias)
        return {"y": x @ weights[-1] + biases[-1]}

    return export(path, forward, weights + biases, x=tf.TensorSpec([None, sizes[0]]))


def mlp_rows(count, width=4, seed=1):
    """Inputs for `export_mlp`."""
    return np.random.default_rng(seed).normal(size=(count, width)).astype(np.float32)


@dataclasses.dataclass(frozen=True)
class MnistJob:
    """A trained CNN, 8 shards of digits, and for each shard TensorFlow's lines `label digit`."""

    model: Path
    shards: Path
    lines: list

    def arguments(self, output):
        """The job as arguments of `tfscore`."""
        return [
            *("predict", "--model", self.model, "--input", f"{self.shards}/part-*"),
            *("--output", output, "--feed", "conv2d_input=normalize(image, 0, 255)"),
            *("--fetch", "digit=argmax(logits)", "--keep", "label"),
            *("--output-format", "text", "--shards", "2"),
        ]

    def expected_lines(self, shards=2):
        """The lines of all parts, in order, when the files are dealt to `shards` parts."""
        return [
            line for part in range(shards) for lines in self.lines[part::shards] for line in lines
        ]


def make_mnist_job(folder):
    from examples import mnist  # Keras is slow to import, and few tests need it.

    model, shards = folder / "model", folder / "shards"
    mnist.export_cnn(model, epochs=1)
    _, (images, labels) = mnist.digits()
    found = reference(model, conv2d_input=mnist.as_input(images))["logits"].argmax(axis=1)
    lines = [[f"{labels[i]} {found[i]}" for i in shard] for shard in mnist.write_shards(shards)]
    return MnistJob(model, shards, lines)
