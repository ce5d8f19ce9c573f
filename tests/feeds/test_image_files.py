"""`decode_image` gives the picture that Pillow reads, or a bad row."""

import contextlib
import json
import struct
import zlib

import numpy as np
import pytest
import tensorflow as tf
from PIL import Image, PngImagePlugin

import tfscore
from tests.support import ROOT
from tests.support.images import assert_pixels, decode, encode, photograph, saved
from tests.support.models import export
from tests.support.records import part_lines
from tests.support.scoring import Reason, frame, identity, outcomes

MODES = {
    "JPEG": ["L", "RGB", "CMYK"],
    "PNG": ["1", "L", "LA", "P", "RGB", "RGBA"],
    "GIF": ["L", "P"],
    "BMP": ["1", "L", "P", "RGB", "RGBA"],
    "WEBP": ["RGB", "RGBA"],
    "TIFF": ["1", "L", "LA", "P", "RGB", "RGBA"],
}


@pytest.fixture(scope="module")
def images():
    random = np.random.default_rng(0)
    few_colours = photograph(9, 13).quantize(4)
    return [
        *(encode(random, kind, mode) for kind in MODES for mode in MODES[kind] * 2),
        *(encode(random, kind, frames=3) for kind in ["GIF", "PNG", "TIFF"]),
        *(encode(random, "JPEG", size=(35, 50), subsampling=code) for code in [0, 1, 2]),
        *(encode(random, "JPEG", **{key: True}) for key in ["progressive", "keep_rgb"]),
        encode(random, "JPEG", size=(40, 40), restart_marker_blocks=2),
        encode(random, "MPO", frames=2),
        encode(random, "WEBP", "RGBA", lossless=True),
        encode(random, "WEBP", frames=3, lossless=True),
        *(encode(random, "TIFF", compression=way) for way in ["tiff_lzw", "tiff_adobe_deflate"]),
        encode(random, "TIFF", "P", compression="packbits"),
        encode(random, "TIFF", "P", big_tiff=True),
        encode(random, "TIFF", "1", compression="group4"),
        *(saved(few_colours, kind, transparency=1) for kind in ["PNG", "GIF"]),
    ]


@pytest.mark.parametrize("channels", [1, 3, 4])
def test_pixels_equal_pillows_in_every_format_and_mode(fed, any_image, images, channels):
    found = fed(any_image, f"decode_image(c, {channels})", images)
    assert_pixels(found, [decode(each, channels) for each in images])


def test_colours_that_a_tiff_must_convert_are_within_a_level(fed, any_image):
    photo = photograph(20, 30)
    files = [
        saved(photo.convert("CMYK"), "TIFF"),
        *(saved(photo.convert(mode), "TIFF", compression="jpeg") for mode in ["RGB", "YCbCr"]),
    ]
    assert_pixels(fed(any_image, "decode_image(c)", files), list(map(decode, files)), 1)


def test_an_image_keeps_its_channels_where_none_are_declared(fed, any_image):
    random = np.random.default_rng(0)
    kinds = [("JPEG", "L"), ("JPEG", "CMYK"), ("GIF", "P"), ("PNG", "P"), ("PNG", "RGBA")]
    found = fed(any_image, "decode_image(c)", [encode(random, *kind) for kind in kinds])
    assert [np.shape(each)[2] for each in found] == [1, 3, 3, 3, 4]


def bmp(bits, pixels, header=40, compression=0, table=b"", height=2):
    """A BMP that is 4 wide. `table` is its palette or its masks."""
    if header == 12:
        info = struct.pack("<IHHHH", 12, 4, height, 1, bits)
    else:
        info = struct.pack("<IiiHHII", header, 4, height, 1, bits, compression, len(pixels))
        info = info.ljust(40, b"\0")
        if header > 40 and compression == 3:
            info, table = info + table, b""
    start = info.ljust(header, b"\0") + table
    at = 14 + len(start)
    return b"BM" + struct.pack("<III", at + len(pixels), 0, at) + start + pixels


def test_every_kind_of_bmp_is_read(fed, any_image):
    noise = np.random.default_rng(0).bytes
    with_alpha = struct.pack("<4I", 0xFF0000, 0xFF00, 0xFF, 0xFF000000)
    files = [
        *(
            bmp(bits, noise(8), size, table=noise(4 << bits))
            for bits in [1, 4, 8]
            for size in [40, 64]
        ),
        bmp(8, noise(8), 12, table=noise(3 * 256)),
        *(bmp(24, noise(24), size) for size in [12, 40, 64, 108, 124]),
        bmp(24, noise(24), height=-2),
        bmp(16, noise(16)),
        bmp(16, noise(16), compression=3, table=struct.pack("<3I", 0xF800, 0x7E0, 0x1F)),
        *(bmp(32, noise(32), size, 3, with_alpha) for size in [56, 108, 124]),
        bmp(8, bytes([4, 7, 0, 0, 0, 4, 1, 2, 3, 4, 0, 1]), compression=1, table=noise(1024)),
        bmp(4, bytes([4, 0x12, 0, 0, 4, 0x34, 0, 1]), compression=2, table=noise(64)),
    ]
    # Pillow rounds 5 and 6 bits down as it widens them.
    assert_pixels(fed(any_image, "decode_image(c, 4)", files), [decode(at, 4) for at in files], 1)


@pytest.mark.parametrize(
    ("kind", "mode"), [*((kind, "RGB") for kind in ["JPEG", "PNG", "WEBP", "TIFF"]), ("TIFF", "P")]
)
def test_a_photo_is_turned_upright_unless_it_is_wanted_as_stored(fed, any_image, kind, mode):
    photo = photograph(10, 15).convert(mode)
    files = [saved(photo, kind, orientation) for orientation in range(1, 9)]
    stored = decode(saved(photo, kind))
    turned = [stored, stored[:, ::-1], stored[::-1, ::-1], stored[::-1]]
    turned += [turned[at].transpose(1, 0, 2) for at in [0, 3, 2, 1]]
    assert_pixels(fed(any_image, "decode_image(c)", files), turned)
    assert_pixels(fed(any_image, "decode_image(c, 3, 'as_stored')", files), [stored] * 8)
    if kind != "TIFF":
        assert_pixels(list(map(decode, files)), turned)


def test_an_orientation_is_found_wherever_pillow_finds_it(fed, any_image):
    photo = photograph(10, 15)
    png = saved(photo, "PNG", 6)
    start, end = png.index(b"eXIf") - 4, png.index(b"IDAT") - 4
    files = [
        png[:start] + png[end:-12] + png[start:end] + png[-12:],
        saved(photo, "JPEG", xmp=b'<rdf:Description tiff:Orientation="8"/>'),
        saved(photo, "JPEG", 6, xmp=b"<tiff:Orientation>3</tiff:Orientation>"),
    ]
    found = fed(any_image, "decode_image(c)", files)
    assert_pixels(found, list(map(decode, files)))
    assert {np.shape(each) for each in found} == {(15, 10, 3)}


def exif(code, order="<", kind="H"):
    """With the orientation as a SHORT, or as a LONG if `kind` is "I"."""
    entry = struct.pack(f"{order}HHI{kind}", 274, {"H": 3, "I": 4}[kind], 1, code).ljust(16, b"\0")
    return (b"II" if order == "<" else b"MM") + struct.pack(f"{order}HIH", 42, 8, 1) + entry


def test_unusual_exif_turns_a_photo_as_it_does_in_pillow(fed, any_image):
    photo = photograph(10, 15)

    def jpeg(*parts, **options):
        data = saved(photo, "JPEG", **options)
        segments = (b"\xff\xe1" + struct.pack(">H", len(at) + 8) + b"Exif\0\0" + at for at in parts)
        return data[:2] + b"".join(segments) + data[2:]

    def png(add, **options):
        info, digits = PngImagePlugin.PngInfo(), (b"Exif\0\0" + exif(6)).hex()
        text = f"\nexif\n{len(digits) // 2:8}\n{digits[:20]}\n{digits[20:]}\n"
        getattr(info, add)("Raw profile type exif", text, **options)
        return saved(photo, pnginfo=info)

    turned = [
        jpeg(exif(6), exif(1)),
        jpeg(exif(6), b"more"),
        jpeg(exif(6)[:12], exif(6)[12:]),
        jpeg(b"Exif\0\0" + exif(6)),
        *(jpeg(exif(8, order, "I")) for order in "<>"),
        *(png(add, zip=deflates) for add in ["add_text", "add_itxt"] for deflates in [False, True]),
    ]
    unturned = [jpeg(exif(1), exif(6)), jpeg(exif(0), xmp=b'<x tiff:Orientation="6"/>')]
    found = fed(any_image, "decode_image(c)", turned + unturned)
    assert_pixels(found, list(map(decode, turned + unturned)))
    assert [len(each) for each in found] == [15] * len(turned) + [10] * len(unturned)


def test_a_tiff_may_have_the_low_bit_of_each_byte_first(fed, any_image):
    photo = photograph(20, 30)
    kinds = [("1", "raw"), ("1", "group4"), ("L", "tiff_lzw"), ("P", "packbits"), ("RGB", "raw")]
    files = [
        saved(photo.convert(mode), "TIFF", compression=way, tiffinfo={266: 2, 278: 8})
        for mode, way in kinds
    ]
    assert_pixels(fed(any_image, "decode_image(c, 3)", files), list(map(decode, files)))


def test_associated_alpha_is_divided_out_of_a_tiff(fed, any_image):
    straight, associated = (struct.pack("<HHIH", 338, 3, 1, code) for code in [2, 1])
    colour, grey = (
        encode(np.random.default_rng(0), "TIFF", mode, (40, 40)).replace(straight, associated)
        for mode in ["RGBA", "LA"]
    )
    assert associated in colour
    assert_pixels(fed(any_image, "decode_image(c)", [colour]), [decode(colour, 4)])
    assert fed(any_image, "decode_image(c)", [grey]) == [Reason("associated alpha")]


def tiled_planes(height):
    """An RGB TIFF with one deflated 16x16 tile in each plane."""
    tiles = [zlib.compress(np.random.default_rng(plane).bytes(256)) for plane in range(3)]
    lengths = list(map(len, tiles))
    tags = {256: 16, 257: height, 258: 8, 259: 8, 262: 2, 277: 3, 284: 2, 322: 16, 323: 16}
    entries = [struct.pack("<HHII", tag, 3, 1, value) for tag, value in tags.items()]
    entries += [struct.pack("<HHII", tag, 4, 3, at) for tag, at in [(324, 8), (325, 20)]]
    *offsets, directory = np.cumsum([32, *lengths])
    start = b"II*\0" + struct.pack("<7I", directory, *offsets, *lengths)
    return b"".join([start, *tiles, struct.pack("<H", len(entries)), *entries, bytes(4)])


def test_a_sound_file_that_is_not_read_is_not_called_broken(fed, any_image):
    flat = bytearray(saved(Image.new("RGB", (24, 8), (128, 128, 128)), "JPEG"))
    flat[flat.index(b"\xff\xc0") + 11] = 0x31
    # Three empty blocks of luma and two of chroma, in the standard codes.
    flat[flat.index(b"\xff\xda") + 14 : -2] = int("001010" * 3 + "0000" * 2 + "1" * 6, 2).to_bytes(
        4, "big"
    )
    files = [bytes(flat), tiled_planes(10)]
    assert [decode(each).shape for each in files] == [(8, 24, 3), (10, 16, 3)]
    found = fed(any_image, "decode_image(c)", files)
    assert found == [Reason("sampling factor of 3"), Reason("tiles in separate planes")]
    assert found == [Reason("convert it")] * 2
    whole = tiled_planes(16)
    assert_pixels(fed(any_image, "decode_image(c)", [whole]), [decode(whole)])


def test_sixteen_bits_reach_an_input_that_is_known_to_take_them(fed, any_image, tmp_path):
    scan = np.random.default_rng(0).integers(0, 65536, (5, 7, 3), dtype=np.uint16)
    grey, plain = Image.fromarray(scan[..., 0]), encode(np.random.default_rng(0))
    files = [tf.io.encode_png(scan).numpy(), saved(grey), saved(grey, "TIFF")]
    deep = [scan, scan[..., :1], scan[..., :1]]
    words, small = (identity(tmp_path, [None] * 4, dtype) for dtype in [tf.uint16, tf.uint8])

    assert_pixels(fed(words, "decode_image(c)", [*files, plain]), [*deep, decode(plain)])
    assert_pixels(fed(small, "decode_image(c)", files), [each >> 8 for each in deep])
    found = fed(words, "resample(decode_image(c), 9, 4, 'bilinear')", files[1:2])
    assert_pixels(found, [np.atleast_3d(grey.resize((4, 9), Image.Resampling.BILINEAR))])
    expected = np.clip(tf.image.resize(scan, (9, 11), "lanczos3"), 0, 65535)
    found = fed(words, "cast(resize(decode_image(c), 9, 11, 'lanczos3'))", files[:1])
    assert_pixels(found, [expected], 0.6)

    assert fed(any_image, "decode_image(c)", files) == [Reason("decode_image(column, 'uint8')")] * 3
    for dtype in ["uint8", "uint16"]:
        expected = [tf.io.decode_image(each, dtype=dtype).numpy() for each in [files[0], plain]]
        assert_pixels(fed(any_image, f"decode_image(c, '{dtype}')", [files[0], plain]), expected)


def test_a_cut_file_is_a_bad_row_unless_its_picture_is_whole(fed, any_image):
    photo = photograph(24, 20)
    files = [
        *(saved(photo, kind) for kind in MODES),
        *(saved(photo.convert("P"), kind) for kind in ["BMP", "TIFF"]),
        *(saved(photo.convert(mode), "JPEG", progressive=True) for mode in ["RGB", "L"]),
        saved(photo, "JPEG", restart_marker_blocks=1),
        saved(photo, "WEBP", lossless=True),
        saved(photo, "TIFF", compression="tiff_lzw"),
    ]
    for index, data in enumerate(files):
        cuts = range(1, len(data), 1 if data.startswith(b"\xff") else 7)
        found = fed(any_image, "decode_image(c, 3)", [data[:length] for length in cuts])
        fine = [Reason(""), decode(data).tolist()]
        assert [at for at, each in zip(cuts, found) if each not in fine] == [], (index, len(data))


def test_a_jpeg_with_a_hole_is_bad_but_one_with_harmless_bytes_is_read(fed, any_image):
    data = saved(photograph(64, 64), "JPEG")
    scan = data.index(b"\xff\xda")
    holed = [data[:-300] + data[-2:], data[: scan + 100] + data[scan + 400 :]]
    assert fed(any_image, "decode_image(c)", holed) == [Reason("is broken")] * 2
    padded = [
        data + b"a video",
        data[:scan] + b"stray" + data[scan:],
        data[:-2] + bytes(40) + data[-2:],
        data[:-2] + b"\xff" * 9 + data[-2:],
    ]
    assert_pixels(fed(any_image, "decode_image(c)", padded), list(map(decode, padded)))


def test_what_has_no_decoder_is_refused_by_its_name(small_image, tmp_path):
    photo = photograph(6, 8)
    files = {
        "a.HEIC": (b"\0\0\0\x18ftypheic\0\0\0\0mif1heic" + bytes(40), "is HEIC"),
        "b.avif": (saved(photo, "AVIF"), "is AVIF"),
        "c.jp2": (saved(photo, "JPEG2000"), "is JPEG 2000"),
        "d.tiff": (saved(photo.convert("F"), "TIFF"), "not supported"),
        "_DSC1.tif": (saved(photo, "TIFF"), None),
    }
    (tmp_path / "in").mkdir()
    for name, (data, _) in files.items():
        (tmp_path / "in" / name).write_bytes(data)
    job = {"feed": {"x": "decode_image(content)"}, "keep": ["_file"], "on_error": "keep"}

    small_image.predict_files(tmp_path / "in", tmp_path / "out", **job)

    rows = map(json.loads, part_lines(tmp_path / "out"))
    found = {row["_file"].rsplit("/")[-1]: row["_error"] and Reason(row["_error"]) for row in rows}
    assert found == {name: words and Reason(words) for name, (_, words) in files.items()}


def declaring(kind, height, width):
    """A small file whose header declares that size."""
    data = bytearray(encode(np.random.default_rng(0), kind, size=(8, 8), lossless=True))
    if kind == "PNG":
        data[16:24] = struct.pack(">II", width, height)
        data[29:33] = struct.pack(">I", zlib.crc32(data[12:29]))
    elif kind == "JPEG":
        struct.pack_into(">HH", data, data.index(b"\xff\xc0") + 5, height, width)
    elif kind == "GIF":
        struct.pack_into("<HH", data, 6, width, height)
    elif kind == "BMP":
        struct.pack_into("<ii", data, 18, width, -height)
    elif kind == "TIFF":
        for tag, size in [(256, width), (257, height), (278, height)]:
            struct.pack_into("<I", data, data.index(struct.pack("<HHI", tag, 4, 1)) + 8, size)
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


def test_a_signature_that_decodes_keeps_tensorflows_pixels(spark, tmp_path):
    """The recipe in the manual, around a model that returns what it is given."""
    export(tmp_path / "classifier", lambda x: {"y": x + 0}, x=tf.TensorSpec([None, 224, 224, 3]))
    code = (ROOT / "docs/photos.md").read_text().split("# TensorFlow's JPEG pixels")[1]
    with contextlib.chdir(tmp_path):
        exec(code.split("```python")[1].split("```")[0], {})
    data = saved(photograph(40, 60), "JPEG", 6)

    (row,) = tfscore.load(tmp_path / "of-bytes").predict_instances([{"content": data}])

    expected = tf.image.resize(tf.io.decode_image(data), (224, 224)) / 127.5 - 1
    np.testing.assert_allclose(row["y"], expected, atol=1e-6)
