"""Microsoft's trained ResNet-50 in stock Keras layers, and real photographs for it."""

import json
from pathlib import Path

import numpy as np
from PIL import Image

from tests.support import packages

SOURCE, SIZE = "microsoft/resnet-50", 224
# Its input `pixels` is float32 [N, 224, 224, 3], normalised as this feed does it.
MEAN, DEVIATION = [123.675, 116.28, 103.53], [58.395, 57.12, 57.375]
FEED = {"pixels": f"normalize(decode_raw(photo, 'uint8'), {MEAN}, {DEVIATION})"}
SCIKIT_IMAGE = [
    *("astronaut.png", "chelsea.png", "coffee.png", "motorcycle_left.png", "rocket.jpg"),
    *("camera.png", "coins.png", "brick.png"),
]


def labels():
    from huggingface_hub import hf_hub_download

    names = json.loads(Path(hf_hub_download(SOURCE, "config.json")).read_text())["id2label"]
    return [names[str(index)] for index in range(len(names))]


def export(path):
    """Its output `output_0` is the logits of ImageNet's classes."""
    import keras
    import safetensors.numpy
    from huggingface_hub import hf_hub_download
    from keras import layers

    weights = safetensors.numpy.load_file(hf_hub_download(SOURCE, "model.safetensors"))

    def apply(layer, x, *values):
        y = layer(x)
        layer.set_weights(values)
        return y

    def convolve(x, name, stride=1):
        kernel = weights[f"{name}.convolution.weight"].transpose(2, 3, 1, 0)
        size, _, _, filters = kernel.shape
        padding = "same" if stride == 1 else "valid"
        # With a stride, PyTorch pads both sides, and "same" would pad only the far one.
        if stride > 1 and size > 1:
            x = layers.ZeroPadding2D(size // 2)(x)
        x = apply(layers.Conv2D(filters, size, stride, padding, use_bias=False), x, kernel)
        parts = "weight", "bias", "running_mean", "running_var"
        statistics = [weights[f"{name}.normalization.{part}"] for part in parts]
        return apply(layers.BatchNormalization(epsilon=1e-5), x, *statistics)

    pixels = keras.Input([SIZE, SIZE, 3], name="pixels")
    x = layers.ReLU()(convolve(pixels, "resnet.embedder.embedder", 2))
    x = layers.MaxPooling2D(3, 2)(layers.ZeroPadding2D(1)(x))
    for stage, blocks in enumerate([3, 4, 6, 3]):
        for block in range(blocks):
            name = f"resnet.encoder.stages.{stage}.layers.{block}"
            stride = 2 if stage and not block else 1
            y = layers.ReLU()(convolve(x, f"{name}.layer.0"))
            y = layers.ReLU()(convolve(y, f"{name}.layer.1", stride))
            shortcut = x if block else convolve(x, f"{name}.shortcut", stride)
            x = layers.ReLU()(layers.Add()([convolve(y, f"{name}.layer.2"), shortcut]))
    head = weights["classifier.1.weight"].T, weights["classifier.1.bias"]
    logits = apply(layers.Dense(1000), layers.GlobalAveragePooling2D()(x), *head)
    keras.Model(pixels, logits).export(str(path), verbose=False)
    return path


def photograph(name):
    """One of those that come with scikit-image."""
    folder = packages.wheels("scikit-image==0.26.0") / "skimage" / "data"
    return Image.open(folder / name).convert("RGB")


def crops(count):
    """Seeded squares of ten photographs, half of them mirrored, as uint8 [N, 224, 224, 3]."""
    from sklearn.datasets import load_sample_images

    random = np.random.default_rng(0)
    photos = [*map(photograph, SCIKIT_IMAGE), *map(Image.fromarray, load_sample_images().images)]

    def crop(photo):
        side = int(min(photo.size) * random.uniform(0.4, 1))
        x, y = random.integers(0, np.array(photo.size) - side + 1).tolist()
        pixels = np.asarray(photo.resize((SIZE, SIZE), box=(x, y, x + side, y + side)))
        return pixels[:, ::-1] if random.random() < 0.5 else pixels

    return np.stack([crop(photos[index % len(photos)]) for index in range(count)])
