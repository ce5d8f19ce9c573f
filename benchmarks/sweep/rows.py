"""Inputs. Each function makes the columns of so many rows."""

import base64
import io

import numpy as np
import pyarrow as pa

from benchmarks.files import as_column
from benchmarks.networks.text import sentences
from benchmarks.sweep.models import PLANS, STEPS, VOCABULARY, WIDTH


def floats(*shape, seed=0):
    return np.random.default_rng(seed).normal(size=shape).astype(np.float32)


def numbers(count):
    return {"x": as_column(floats(count, WIDTH))}


def doubles(count):
    return {"x": as_column(floats(count, WIDTH).astype(np.float64))}


def scalars(count):
    return {f"c{index}": floats(count, seed=index) for index in range(WIDTH)}


def customers(count):
    plans = np.random.default_rng(0).choice(PLANS, count)
    return {"age": floats(count), "spend": floats(count, seed=1), "plan": plans}


def series(count):
    return {name: as_column(floats(count, STEPS, seed=seed)) for seed, name in enumerate("abc")}


def flat_series(count):
    return {"x": as_column(floats(count, STEPS * 3))}


def raw(count):
    return {"x": [row.tobytes() for row in floats(count, WIDTH)]}


def in_base64(count):
    return {"x": [base64.b64encode(row).decode() for row in raw(count)["x"]]}


def tensor_protos(count):
    import tensorflow as tf

    return {"x": [tf.make_tensor_proto(row).SerializeToString() for row in floats(count, WIDTH)]}


def some_null(count):
    x = numbers(count)["x"]
    return {"x": x.take(pa.array(np.arange(count), mask=np.arange(count) % 10 == 3))}


def some_short(count):
    """One row in a hundred lacks a value."""
    offsets = np.cumsum([0, *(WIDTH - (np.arange(count) % 100 == 3))]).astype(np.int32)
    return {"x": pa.ListArray.from_arrays(offsets, floats(offsets[-1]))}


def some_unknown(count):
    """One row in a thousand has an id that the model's table lacks."""
    return {"item": np.where(np.arange(count) % 1000 == 3, VOCABULARY, np.arange(count) % 9973)}


def id_lists(count):
    """Each row has 1 to 39 ascending ids, and a weight for each."""
    lengths = np.random.default_rng(0).integers(1, 40, count)
    offsets = np.cumsum([0, *lengths]).astype(np.int32)
    places = np.arange(offsets[-1]) - np.repeat(offsets[:-1], lengths)
    ids = places * 700 + np.random.default_rng(1).integers(0, 700, len(places))
    columns = {"ids": ids, "weights": floats(len(ids))}
    return {name: pa.ListArray.from_arrays(offsets, values) for name, values in columns.items()}


def texts(count, each=1):
    """Real sentences, so many a row, after the row's number."""
    known = sentences(count * each)
    picked = np.random.default_rng(0).integers(0, len(known), (count, each))
    return {"text": [" ".join([str(n), *(known[i] for i in row)]) for n, row in enumerate(picked)]}


def documents(count):
    return texts(count, 20)


def photos(count, kind="JPEG"):
    """Crops of real photographs, of about 280 by 200."""
    from PIL import Image
    from sklearn.datasets import load_sample_images

    random, scenes, found = np.random.default_rng(0), load_sample_images().images, []
    for index in range(count):
        top, left, height, width = random.integers([0, 0, 180, 240], [200, 300, 220, 320])
        crop, file = scenes[index % 2][top : top + height, left : left + width], io.BytesIO()
        Image.fromarray(crop).save(file, kind)
        found.append(file.getvalue())
    return {"content": found}


def drawings(count):
    return photos(count, "PNG")
