"""Image files, real photographs, and networks whose random weights behave like trained ones."""

import io

import numpy as np
from PIL import Image, ImageOps

ORIENTATION = 0x0112


def saved(picture, kind="PNG", orientation=None, **options):
    """The bytes of a file."""
    if orientation:
        options["exif"] = Image.Exif()
        options["exif"][ORIENTATION] = orientation
    file = io.BytesIO()
    picture.save(file, kind, **options)
    return file.getvalue()


def encode(random, kind="PNG", mode="RGB", size=None, frames=1, **options):
    """A file of noise."""
    size = size or random.integers(1, 24, 2)
    pixels = random.integers(0, 256, (frames, *size, 4), dtype=np.uint8)
    depth = 4 if "A" in mode else 3
    first, *rest = (Image.fromarray(each[..., :depth]).convert(mode) for each in pixels)
    more = {"save_all": True, "append_images": rest} if rest else {}
    return saved(first, kind, **options, **more)


def upright(data):
    return ImageOps.exif_transpose(Image.open(io.BytesIO(data)))


def decode(data, channels=3):
    """Pillow's pixels, as [height, width, channels]."""
    picture = upright(data).convert("RGBA").convert({1: "L", 3: "RGB", 4: "RGBA"}[channels])
    return np.atleast_3d(picture)


def assert_pixels(found, expected, tolerance=0.0):
    assert [np.shape(each) or each for each in found] == [each.shape for each in expected]
    for index, (own, other) in enumerate(zip(found, expected)):
        np.testing.assert_allclose(own, other, atol=tolerance, rtol=0, err_msg=f"image {index}")


def photograph(height, width):
    """One of scikit-learn's, stretched to that size."""
    from sklearn.datasets import load_sample_image

    return Image.fromarray(load_sample_image("china.jpg")).resize((width, height))


def photographs(count, size):
    """Square crops of the two photographs that scikit-learn ships, as uint8 [N, size, size, 3]."""
    from sklearn.datasets import load_sample_images

    random = np.random.default_rng(0)
    photos = [Image.fromarray(photo) for photo in load_sample_images().images]

    def crop(photo):
        side = random.integers(120, 400)
        x, y = random.integers(0, np.array(photo.size) - side).tolist()
        return np.asarray(photo.resize((size, size), box=(x, y, x + side, y + side)))

    return np.stack([crop(photos[index % 2]) for index in range(count)])


def calibrate(network, images):
    """Gives a Keras network's batch norms the statistics of `images`.

    Without that, random weights make the activations vanish or explode, and every row's result
    is the same.
    """
    for layer in network._flatten_layers():
        if type(layer).__name__ == "BatchNormalization":
            layer.momentum = 0.0
    network(images, training=True)
