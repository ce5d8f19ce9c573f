"""Pixels must be those that TensorFlow's Python API gives."""

import io
import json
import struct
import zlib

import numpy as np
import pytest
import tensorflow as tf
from PIL import Image

from tests.support.models import export
from tests.support.records import part_lines
from tests.support.scoring import Reason, column, frame, identity, model_of, outcomes, refused

MODES = {
    "JPEG": ["L", "RGB", "CMYK"],
    "PNG": ["1", "L", "LA", "P", "RGB", "RGBA"],
    "GIF": ["L", "P"],
    "BMP": ["L", "RGB", "RGBA"],
    "WEBP": ["RGB", "RGBA"],
}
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


def encode(random, kind="PNG", mode="RGB", size=None, frames=1, **options):
    size = size or random.integers(1, 24, 2)
    pixels = random.integers(0, 256, (frames, *size, 4), dtype=np.uint8)
    depth = 4 if "A" in mode else 3
    first, *rest = (Image.fromarray(each[..., :depth]).convert(mode) for each in pixels)
    file = io.BytesIO()
    first.save(file, kind, **options, **({"save_all": True, "append_images": rest} if rest else {}))
    return file.getvalue()


def decode(data, channels=0):
    """TensorFlow's pixels, converted as `tf.image` does where its decoder will not."""
    try:
        return tf.io.decode_image(data, channels, expand_animations=False).numpy()
    except tf.errors.InvalidArgumentError:
        own = decode(data) if channels else pytest.fail("TensorFlow cannot decode it")
    if own.shape[2] == channels:
        return own
    color = np.broadcast_to(own[..., :3], (*own.shape[:2], 3))
    if channels == 1:
        return tf.image.rgb_to_grayscale(color).numpy()
    return np.dstack([color, np.full(own.shape[:2], 255)])[..., :channels]


@pytest.fixture(scope="module")
def images():
    random = np.random.default_rng(0)
    return [
        *(encode(random, kind, mode) for kind in MODES for mode in MODES[kind] * 2),
        *(encode(random, kind, frames=3) for kind in ["GIF", "WEBP"]),
        encode(random, "JPEG", progressive=True),
        encode(random, "WEBP", "RGBA", lossless=True),
    ]


@pytest.fixture(scope="module")
def any_image(spark, tmp_path_factory):
    return identity(tmp_path_factory.mktemp("any"), [None] * 4)


@pytest.fixture(scope="module")
def small_image(spark, tmp_path_factory):
    return identity(tmp_path_factory.mktemp("small"), [None, 6, 8, 3])


def assert_pixels(found, expected, tolerance=0.0):
    assert [np.shape(each) for each in found] == [each.shape for each in expected]
    for own, other in zip(found, expected):
        np.testing.assert_allclose(own, other, atol=tolerance, rtol=0)


@pytest.mark.parametrize("channels", [0, 1, 3, 4])
def test_pixels_equal_tensorflows_in_every_format_and_mode(fed, any_image, images, channels):
    spec = f"decode_image(c, {channels})" if channels else "decode_image(c)"
    assert_pixels(fed(any_image, spec, images), [decode(each, channels) for each in images])


@pytest.mark.parametrize("method", METHODS)
def test_resize_equals_tensorflows(fed, any_image, images, method):
    size = np.random.default_rng(METHODS.index(method)).integers(2, 20, 2)
    found = fed(any_image, f"resize(decode_image(c, 3), {size[0]}, {size[1]}, '{method}')", images)
    assert_pixels(found, [tf.image.resize(decode(each, 3), size, method) for each in images], 1e-4)


def test_sizes_channels_and_type_follow_the_input(fed, small_image, images, tmp_path):
    expected = [tf.image.resize(decode(each, 3), (6, 8)).numpy() for each in images]
    found = fed(small_image, "normalize(bgr(resize(decode_image(c))), [1, 2, 3], 2)", images)
    assert_pixels(found, [(each[..., ::-1] - [1, 2, 3]) / 2 for each in expected], 1e-4)

    digits = identity(tmp_path, [None, 6, 8], tf.uint8)
    grey = [tf.image.resize(decode(each, 1), (6, 8), "bicubic")[..., 0] for each in images]
    found = fed(digits, "cast(resize(decode_image(c), 'bicubic'))", images)
    assert_pixels(found, [np.clip(np.round(each), 0, 255) for each in grey])
    assert fed(digits, "resize(decode_image(c))", images[2:3]) == [Reason("feed cast(...)")]


def test_the_shorter_side_and_the_middle(fed, small_image, images):
    def expected(data):
        pixels = decode(data, 3)
        size = [round(side * 9 / min(pixels.shape[:2])) for side in pixels.shape[:2]]
        return tf.image.resize_with_crop_or_pad(tf.image.resize(pixels, size), 6, 8)

    found = fed(small_image, "center_crop(resize(decode_image(c), 9))", images)
    assert_pixels(found, [expected(each) for each in images], 1e-4)
    tiny = encode(np.random.default_rng(0), size=(5, 20))
    assert fed(small_image, "center_crop(decode_image(c))", [tiny]) == [Reason("resize it first")]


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


def test_sparks_images_become_rgb(spark, any_image, small_image, tmp_path):
    random = np.random.default_rng(0)
    files = [encode(random, mode=mode) for mode in ["RGB", "RGBA", "L"]]
    for index, data in enumerate([*files, b"no image"]):
        (tmp_path / f"{index}.png").write_bytes(data)
    df = spark.read.format("image").load(str(tmp_path)).orderBy("image.origin")

    *found, broken = outcomes(any_image, df, feed={"x": "decode_image(image)"})

    assert_pixels(found, [decode(each) for each in files])
    assert broken == Reason("Spark could not decode it")
    with refused("must be decoded", "resize(decode_image(image))"):
        small_image.predict(df)


def declaring(kind, height, width):
    """A small file whose header declares that size."""
    data = bytearray(encode(np.random.default_rng(0), kind, size=(8, 8), lossless=True))
    if kind == "PNG":
        data[16:24] = struct.pack(">II", width, height)
        data[29:33] = struct.pack(">I", zlib.crc32(data[12:29]))
    elif kind == "JPEG":
        struct.pack_into(">HH", data, data.index(b"\xff\xc0") + 5, height, width)
    elif kind == "GIF":
        struct.pack_into("<HH", data, data.index(b",\0\0\0\0\x08\0\x08\0") + 5, width, height)
    elif kind == "BMP":
        struct.pack_into("<ii", data, 18, width, -height)
    else:
        struct.pack_into("<I", data, 21, width - 1 | height - 1 << 14)
    return bytes(data)


def test_a_broken_or_huge_image_is_a_bad_row(spark, small_image, conf):
    conf("spark.tfscore.limit.tensorBytes", "64m")
    random = np.random.default_rng(0)
    good = encode(random, size=(6, 8))
    cases = [
        (good, decode(good).tolist()),
        (None, None),
        (b"", Reason("empty")),
        (b"<html>", Reason('it starts "<html>"')),
        *((encode(random, kind, size=(30, 30))[:-40], Reason("is broken")) for kind in MODES),
        *((declaring(kind, 16000, 15000), Reason("15000x16000 image")) for kind in MODES),
        (encode(random, size=(1, 60000)), Reason("tensorBytes")),
    ]
    df = frame(spark, "c binary", [data for data, _ in cases])
    feed = {"x": "center_crop(resize(decode_image(c), 12))"}
    assert outcomes(small_image, df, feed=feed)[1:] == [outcome for _, outcome in cases[1:]]
    assert outcomes(small_image, df.limit(4), feed={"x": "decode_image(c)"})[0] == cases[0][1]


def test_damaged_bytes_never_stop_the_job(fed, small_image, images, conf):
    conf("spark.tfscore.limit.tensorBytes", "4m")
    random, damaged = np.random.default_rng(1), []
    for data in images * 10:
        data = np.frombuffer(data, np.uint8).copy()
        data[random.integers(2, min(len(data), 200), 2)] = random.integers(0, 256, 2)
        damaged.append(data.tobytes())
    found = fed(small_image, "resize(decode_image(c))", damaged)
    assert {np.shape(each) for each in found} == {(), (6, 8, 3)}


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
        ("resize(decode_image(c), 7, 7)", "[7, 7, 3]"),
    ]:
        with refused(words):
            small_image.predict(df, feed={"x": spec})
    with refused("x=resize(decode_image(c))"):
        small_image.predict(df)
    with refused("paths of images", "resize(decode_image(content))"):
        small_image.predict(frame(spark, "x string", ["a.jpg"]))
    with refused("declares no height"):
        any_image.predict(df, feed={"x": "resize(decode_image(c))"})
