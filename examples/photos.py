"""Names what is in each of a folder of photos, with a stock Keras export and no Python workers.

Run it with `.venv/bin/python -m examples.photos`.
"""

import tempfile
from pathlib import Path

import numpy as np
from PIL import Image
from sklearn.datasets import load_sample_images

import tfscore

CLASSES = ["temple", "flower", "night"]


def snapshots(count, seed):
    """Crops of scikit-learn's two photographs and of a dark copy, each with its class."""
    random = np.random.default_rng(seed)
    temple, flower = load_sample_images().images
    scenes = [temple, flower, temple // 6]
    for index in range(count):
        (top, left), (height, width) = random.integers(0, 100, 2), random.integers(200, 320, 2)
        yield Image.fromarray(scenes[index % 3][top : top + height, left : left + width]), index % 3


def export_classifier(folder):
    """A small network that takes what MobileNet takes: 224 by 224 pixels from -1 to 1."""
    import keras

    keras.utils.set_random_seed(0)
    layers = [
        keras.Input([224, 224, 3], name="x"),
        keras.layers.Conv2D(16, 8, strides=8, activation="relu"),
        keras.layers.GlobalAveragePooling2D(),
        keras.layers.Dense(len(CLASSES), "softmax"),
    ]
    model = keras.Sequential(layers)
    model.compile(keras.optimizers.Adam(0.01), "sparse_categorical_crossentropy")
    photos, classes = zip(*snapshots(24, seed=0))
    pixels = np.stack([photo.resize((224, 224)) for photo in photos]) / np.float32(127.5) - 1
    for _ in range(30):
        model.train_on_batch(pixels, np.array(classes))
    model.export(str(folder / "classifier"), verbose=False)
    (folder / "classes.txt").write_text("\n".join(CLASSES) + "\n")


def write_photos(folder, count=12):
    """Of several sizes and formats, in a folder for each class."""
    for index, (photo, kind) in enumerate(snapshots(count, seed=1)):
        (folder / CLASSES[kind]).mkdir(parents=True, exist_ok=True)
        photo.save(folder / CLASSES[kind] / f"{index:02}.{'png' if index % 4 == 0 else 'jpg'}")


def main(folder):
    export_classifier(folder)
    write_photos(folder / "photos")

    tfscore.load(folder / "classifier").predict_files(
        folder / "photos",
        folder / "named",
        keep=["_file"],
        feed={"x": "normalize(resize(decode_image(content), 224, 224), 127.5, 127.5)"},
        fetch={"top": f"label(top_k(output_0, 3), '{folder}/classes.txt')"},
    )

    named = tfscore.session().read.json(str(folder / "named"))
    shown = ["substring_index(_file, '/', -2) AS file", "top.labels[0]", "top.values[0]"]
    named.selectExpr(*shown).show(truncate=False)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        main(Path(scratch))
