"""Real photographs, and image networks whose random weights behave like trained ones."""

import numpy as np


def photographs(count, size):
    """Square crops of the two photographs that scikit-learn ships, as uint8 [N, size, size, 3]."""
    from PIL import Image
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
