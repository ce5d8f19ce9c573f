"""The functions from pixels to pixels, whose references are TensorFlow and Pillow."""

import json

import numpy as np
import pytest
import tensorflow as tf
from PIL import Image

from tests.support.images import assert_pixels, decode, encode, upright
from tests.support.models import export
from tests.support.records import part_lines
from tests.support.scoring import Reason, column, frame, identity, model_of, outcomes, refused

FILTERS = ["nearest", "box", "bilinear", "hamming", "bicubic", "lanczos"]
METHODS = [
    "bilinear",
    "nearest",
    "bicubic",
    "area",
    "lanczos3",
    "lanczos5",
    "gaussian",
    "mitchellcubic",
]


@pytest.fixture(scope="module")
def images():
    random = np.random.default_rng(0)
    sizes = [None] * 8 + [(1, 1), (6, 8), (97, 131), (2, 300), (300, 2)]
    return [encode(random, mode=mode, size=size) for size in sizes for mode in ["RGB", "RGBA", "L"]]


@pytest.mark.parametrize("method", METHODS)
def test_resize_equals_tensorflows(fed, any_image, images, method):
    random = np.random.default_rng(METHODS.index(method))
    for channels in [1, 3, 4]:
        size = random.integers(1, 40, 2)
        spec = f"resize(decode_image(c, {channels}), {size[0]}, {size[1]}, '{method}')"
        expected = [tf.image.resize(decode(each, channels), size, method) for each in images]
        assert_pixels(fed(any_image, spec, images), expected, 1e-3)


@pytest.mark.parametrize("method", FILTERS)
def test_resample_equals_pillows(fed, any_image, images, method):
    random = np.random.default_rng(FILTERS.index(method))
    for channels, mode in [(1, "L"), (3, "RGB"), (4, "RGBA")]:
        height, width = random.integers(1, 40, 2).tolist()
        spec = f"resample(decode_image(c, {channels}), {height}, {width}, '{method}')"
        pictures = (upright(each).convert(mode) for each in images)
        resized = (
            each.resize((width, height), Image.Resampling[method.upper()]) for each in pictures
        )
        assert_pixels(fed(any_image, spec, images), list(map(np.atleast_3d, resized)))


def test_resample_takes_a_shorter_side_and_arrays(fed, any_image, small_image):
    data = encode(np.random.default_rng(0), size=(10, 17))
    found = fed(any_image, "resample(decode_image(c), 7)", [data])
    assert_pixels(found, [np.asarray(upright(data).resize((11, 7)))])
    floats = np.random.default_rng(0).normal(size=(9, 5, 3)).astype(np.float32)
    planes = [Image.fromarray(floats[..., at]).resize((8, 6)) for at in range(3)]
    assert_pixels(fed(small_image, "resample(c)", [floats.tolist()]), [np.dstack(planes)], 1e-6)


def test_sizes_channels_and_type_follow_the_input(fed, small_image, images, tmp_path):
    expected = [tf.image.resize(decode(each, 3), (6, 8)).numpy() for each in images]
    found = fed(small_image, "normalize(bgr(resize(decode_image(c))), [1, 2, 3], 2)", images)
    assert_pixels(found, [(each[..., ::-1] - [1, 2, 3]) / 2 for each in expected], 1e-4)

    digits = identity(tmp_path, [None, 6, 8], tf.uint8)
    grey = [tf.image.resize(decode(each, 1), (6, 8), "bicubic")[..., 0] for each in images]
    found = fed(digits, "cast(resize(decode_image(c), 'bicubic'))", images)
    assert_pixels(found, [np.clip(np.round(each), 0, 255) for each in grey])
    assert fed(digits, "resize(decode_image(c))", images[:1]) == [Reason("feed cast(...)")]


def test_the_shorter_side_and_the_middle(fed, small_image, images):
    def expected(data):
        pixels = decode(data, 3)
        size = [round(side * 9 / min(pixels.shape[:2])) for side in pixels.shape[:2]]
        return tf.image.resize_with_crop_or_pad(tf.image.resize(pixels, size), 6, 8)

    found = fed(small_image, "center_crop(resize(decode_image(c), 9))", images)
    assert_pixels(found, [expected(each) for each in images], 1e-4)
    tiny = encode(np.random.default_rng(0), size=(5, 20))
    assert fed(small_image, "center_crop(decode_image(c))", [tiny]) == [Reason("resize it first")]


def test_the_middle_as_torchvision_finds_it(fed, any_image):
    # Where center_crop of torchvision 0.29 starts, by how much larger the image is.
    starts = [0, 0, 1, 2, 2, 2, 3, 4, 4]
    random = np.random.default_rng(0)
    margins = [(above, beside) for above in range(9) for beside in (0, 3, 5)]
    images = [encode(random, size=(4 + above, 4 + beside)) for above, beside in margins]
    expected = [
        decode(data, 3)[starts[above] :, starts[beside] :][:4, :4]
        for data, (above, beside) in zip(images, margins, strict=True)
    ]
    spec = "center_crop(decode_image(c, 3), 4, 'torchvision')"
    assert_pixels(fed(any_image, spec, images), expected)


def test_channels_come_first_where_the_input_takes_them_so(
    spark, fed, small_image, images, tmp_path
):
    planes = identity(tmp_path, [None, 3, 6, 8])
    spec = "channels_first(normalize(resize(decode_image(c)), [1, 2, 3], 2))"
    broken, *found = fed(planes, spec, [b"<html>", *images])
    expected = [tf.image.resize(decode(each, 3), (6, 8)).numpy() for each in images]
    assert_pixels(found, [((each - [1, 2, 3]) / 2).transpose(2, 0, 1) for each in expected], 1e-4)
    assert broken == Reason("<html>")
    pixels = np.arange(6 * 8 * 3).reshape(6, 8, 3)
    assert fed(planes, "channels_first(c)", [pixels.tolist()]) == [
        pixels.transpose(2, 0, 1).tolist()
    ]
    assert fed(planes, "c", [pixels.tolist()]) == [Reason("channels_first")]

    df, image = frame(spark, "c binary", [b""]), "resize(decode_image(c), 6, 8)"
    for spec, words in [
        ("c", "feed channels_first(resize(decode_image(c)))"),
        (image, "takes the channels first"),
        (f"reshape({image}, -1)", "takes the channels first"),
        (f"normalize(channels_first({image}), [1, 2, 3], 2)", "mix up"),
        (f"channels_first(reshape({image}, 3, 6, 8))", "mix up"),
    ]:
        with refused(words):
            planes.predict(df, feed={"x": spec})
    with refused("takes the channels last"):
        small_image.predict(df, feed={"x": f"channels_first({image})"})


def test_arrays_are_images_too(fed, small_image):
    pixels = np.random.default_rng(0).integers(0, 256, (2, 5, 7, 3), dtype=np.uint8)
    expected = tf.image.resize(pixels, (6, 8)).numpy()
    assert_pixels(fed(small_image, "resize(c)", pixels.tolist()), expected, 1e-4)
    raw = [each.tobytes() for each in pixels]
    found = fed(small_image, "resize(reshape(decode_raw(c, 'uint8'), 5, 7, 3))", raw)
    assert_pixels(found, expected, 1e-4)


@pytest.mark.parametrize("method", ["bilinear", "area"])
def test_an_array_may_have_any_number_of_channels(fed, any_image, method):
    bands = [np.random.default_rng(0).normal(size=(5, 7, count)) for count in [2, 5, 9]]
    found = fed(any_image, f"resize(c, 3, 9, '{method}')", [each.tolist() for each in bands])
    assert_pixels(found, [tf.image.resize(each, (3, 9), method) for each in bands], 1e-5)


def test_sparks_images_become_rgb(spark, any_image, small_image, tmp_path):
    random = np.random.default_rng(0)
    files = [encode(random, mode=mode) for mode in ["RGB", "RGBA", "L"]]
    for index, data in enumerate([*files, b"no image"]):
        (tmp_path / f"{index}.png").write_bytes(data)
    df = spark.read.format("image").load(str(tmp_path)).orderBy("image.origin")

    *found, broken = outcomes(any_image, df, feed={"x": "decode_image(image)"})

    assert_pixels(found, [decode(each, channels) for each, channels in zip(files, [3, 4, 1])])
    assert broken == Reason("Spark could not decode it")
    with refused("must be decoded", "resize(decode_image(image))"):
        small_image.predict(df)


def test_calls_are_bounded_by_decoded_size(spark, conf, tmp_path):
    def sums(x):
        tf.debugging.assert_less_equal(tf.size(x) * 4, 1 << 20)
        return {"y": tf.reduce_max(x, [1, 2, 3])}

    model = model_of(tmp_path, sums, x=tf.TensorSpec([None, None, None, 3]))
    (tmp_path / "in").mkdir()
    for shade in range(30):
        Image.new("RGB", (200, 200), (shade, 0, 0)).save(tmp_path / "in" / f"{shade:02}.png")
    (tmp_path / "in" / "13.png").write_bytes(b"\x89PNG")
    conf("spark.tfscore.limit.batchBytes", "1m")
    options = {"keep": ["_file"], "on_error": "skip", "batch_size": 64, "shards": 1}

    feed = {"x": "decode_image(content)"}
    report = model.predict_files(tmp_path / "in", tmp_path / "out", feed=feed, **options)

    rows = map(json.loads, part_lines(tmp_path / "out"))
    found = {int(row["_file"][-6:-4]): row["y"] for row in rows}
    assert (found, report.failed_rows) == ({at: at for at in range(30) if at != 13}, 1)


def test_sql_takes_the_same_feeds(spark, images, tmp_path):
    export(tmp_path, lambda x: {"y": tf.identity(x)}, x=tf.TensorSpec([None, 6, 8, 3]))
    frame(spark, "c binary", images).createOrReplaceTempView("encoded_images")
    query = f"""SELECT y FROM tf_predict(TABLE(encoded_images), '{tmp_path}',
        feed => map('x', 'resize(decode_image(c))'))"""
    expected = [tf.image.resize(decode(each, 3), (6, 8)) for each in images]
    assert_pixels(column(spark.sql(query)), expected, 1e-4)


def test_a_feed_that_cannot_work_shows_one_that_can(spark, small_image, any_image):
    df = frame(spark, "c binary, n int", [b""], [1])
    for spec, words in [
        ("c", "feed resize(decode_image(c))"),
        ("normalize(c, 0, 255)", "feed resize(decode_image(c))"),
        ("resize(c)", "feed resize(decode_image(c))"),
        ("decode_image(n)", "'n' is not"),
        ("decode_image(c, 2)", "1, 3 or 4"),
        ("resize(decode_image(c), 6, 8, 'bilenear')", "Did you mean 'bilinear'"),
        ("resample(decode_image(c), 'area')", "The choices are: nearest, lanczos"),
        ("decode_image(c, 'upright')", "'as_stored'"),
        ("resize(decode_image(c), 7, 7)", "[7, 7, 3]"),
    ]:
        with refused(words):
            small_image.predict(df, feed={"x": spec})
    with refused("x=resize(decode_image(c))"):
        small_image.predict(df)
    with refused("paths of images", "resize(decode_image(content))", "decode_base64(x)"):
        small_image.predict(frame(spark, "x string", ["a.jpg"]))
    with refused("declares no height"):
        any_image.predict(df, feed={"x": "resize(decode_image(c))"})
