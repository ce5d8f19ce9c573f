"""Classifies a folder of JPEG files, one of them broken. The model decodes the bytes itself.

Run it with `.venv/bin/python -m examples.jpeg_classifier`.
"""

import tempfile
from pathlib import Path

import tensorflow as tf

import tfscore
from examples import mnist


def export_classifier(folder):
    """Puts JPEG decoding and resizing in front of the CNN, so that it takes a file's bytes."""
    cnn = mnist.export_cnn(folder / "cnn", epochs=1)

    def decode(jpeg):
        return tf.image.resize(tf.io.decode_jpeg(jpeg, channels=1), (28, 28)) / 255

    @tf.function(input_signature=[tf.TensorSpec([None], tf.string, name="jpeg")])
    def serve(jpeg):
        return {"logits": cnn(tf.map_fn(decode, jpeg, fn_output_signature=tf.float32))}

    tf.saved_model.save(cnn, str(folder / "model"), signatures=serve)


def write_photos(folder, count=20):
    """Digits at several sizes, each named after its label, and a file that was cut short."""
    folder.mkdir()
    _, (images, labels) = mnist.digits()
    for index in range(count):
        size = 40 + 4 * index
        pixels = tf.image.resize(images[index].reshape(28, 28, 1), (size, size))
        jpeg = tf.io.encode_jpeg(tf.cast(pixels, tf.uint8)).numpy()
        (folder / f"{index:02}-is-{labels[index]}.jpg").write_bytes(jpeg)
    (folder / "broken.jpg").write_bytes(jpeg[:100])


def main(folder):
    export_classifier(folder)
    write_photos(folder / "photos")

    spark = tfscore.session()
    photos = spark.read.format("binaryFile").load(str(folder / "photos"))
    scored = tfscore.load(folder / "model").predict(
        photos,
        feed={"jpeg": "content"},
        fetch={"digit": "argmax(logits)", "best": "top_k(softmax(logits), 2)"},
        on_error="keep",
    )
    scored = scored.selectExpr("substring_index(path, '/', -1) AS file", "digit", "best", "_error")
    scored.orderBy("file").show(25, truncate=60)
    return scored


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        main(Path(scratch))
