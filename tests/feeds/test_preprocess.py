"""`preprocess` gives what the image processors of `transformers` give."""

import json
import shutil

import numpy as np
import pytest
import tensorflow as tf

import tfscore
from tests.support.images import assert_pixels, photograph, saved, upright
from tests.support.models import export
from tests.support.scoring import frame, refused

pytestmark = pytest.mark.usefixtures("spark")

CLASSES = [
    *("Beit", "Bit", "Blip", "CLIP", "ConvNext", "DeiT", "EfficientNet", "Levit", "MobileNetV1"),
    *("MobileNetV2", "MobileViT", "PoolFormer", "Segformer", "Siglip", "ViT"),
]
SMALL = {"height": 12, "width": 9}
CONFIGS = [
    ("ViT", {"size": 10, "resample": 1, "image_mean": 0.4, "do_center_crop": False}),
    ("ViT", {"size": [12, 9], "do_rescale": False, "do_normalize": None, "resample": 0}),
    ("Bit", {"size": 11, "crop_size": 8, "rescale_factor": 0.01, "resample": 4}),
    ("CLIP", {"size": {"shortest_edge": 8}, "crop_size": {"height": 13, "width": 11}}),
    ("CLIP", {"size": SMALL, "do_center_crop": False, "resample": 5}),
    ("DeiT", {"do_resize": False, "crop_size": 20}),
    ("ConvNext", {"size": 13, "crop_pct": 0.9}),
    ("ConvNext", {"size": 13, "crop_pct": None}),
    ("EfficientNet", {"size": SMALL, "rescale_offset": True, "include_top": False}),
    ("EfficientNet", {"size": 12, "do_center_crop": True, "crop_size": 9, "do_normalize": False}),
    ("Levit", {"size": 14, "crop_size": 14}),
    ("MobileViT", {"size": 12, "crop_size": 9, "do_flip_channel_order": False}),
    ("PoolFormer", {"size": SMALL, "crop_size": 9}),
    ("PoolFormer", {"size": {"height": 10, "width": 10}, "crop_size": 9}),
    ("PoolFormer", {"size": 10, "crop_size": 9, "crop_pct": None}),
    ("MobileViT", {"size": 12, "crop_size": 9, "do_flip_channels": False}),
    ("PoolFormer", {"size": 10, "crop_size": 9, "do_resize_and_center_crop": False}),
    ("Blip", {"size": SMALL, "do_pad": True, "size_divisor": 32}),
    ("CLIP", {"size": 10, "crop_size": 9, "use_square_size": False}),
    ("CLIP", {"size": 10, "crop_size": 9, "use_square_size": True}),
    ("ViT", {"size": 12, "do_center_crop": True, "crop_size": 9}),
]


@pytest.fixture(scope="module")
def photos():
    return [
        saved(photograph(37, 50), "JPEG"),
        saved(photograph(31, 64), "JPEG", orientation=6),
        saved(photograph(7, 5).convert("L")),
        saved(photograph(23, 19).convert("RGBA")),
        saved(photograph(16, 16).convert("P"), "GIF"),
    ]


@pytest.fixture(scope="module")
def open_shape(tmp_path_factory):
    return returning(tmp_path_factory.mktemp("open"), [None] * 4)


@pytest.fixture
def folder(open_shape, tmp_path):
    return shutil.copytree(open_shape, tmp_path / "model")


def returning(folder, shape):
    """A model whose output is its input, flattened so that large ones come back quickly."""
    outputs = lambda x: {"y": tf.reshape(x, [tf.shape(x)[0], -1]), "shape": shapes(x)}  # noqa: E731
    shapes = lambda x: tf.tile(tf.shape(x)[None, 1:], [tf.shape(x)[0], 1])  # noqa: E731
    return export(folder, outputs, x=tf.TensorSpec(shape))


def configure(folder, config):
    (folder / "preprocessor_config.json").write_text(json.dumps(config))


def ours(folder, photos, spec="preprocess(c)"):
    rows = tfscore.load(folder).predict_instances([{"c": at} for at in photos], feed={"x": spec})
    return [np.reshape(row["y"], row["shape"]) for row in rows]


def theirs(folder, photos):
    from transformers import AutoImageProcessor

    processor = AutoImageProcessor.from_pretrained(folder, use_fast=False)
    # As a pipeline loads a file.
    pictures = (upright(each).convert("RGB") for each in photos)
    return [
        processor(each, input_data_format="channels_last")["pixel_values"][0] for each in pictures
    ]


@pytest.mark.parametrize(("name", "config"), CONFIGS)
def test_each_setting_is_obeyed(folder, photos, name, config):
    configure(folder, {"feature_extractor_type": f"{name}FeatureExtractor", **config})
    assert_pixels(ours(folder, photos), theirs(folder, photos), 1e-5)


@pytest.mark.all
@pytest.mark.parametrize("name", CLASSES)
def test_each_class_has_its_defaults_and_reads_the_file_that_it_saves(folder, photos, name):
    import transformers

    configure(folder, {"image_processor_type": f"{name}ImageProcessor"})
    expected = theirs(folder, photos[1:2])
    assert_pixels(ours(folder, photos[1:2]), expected, 1e-5)
    getattr(transformers, f"{name}ImageProcessor")().save_pretrained(folder)
    assert_pixels(ours(folder, photos[1:2]), expected, 1e-5)


@pytest.mark.parametrize("model_type", ["vit", "resnet"])
def test_a_file_that_names_no_class_takes_that_of_the_model(folder, photos, model_type):
    configure(folder, {"size": 10})
    with refused("Set image_processor_type"):
        ours(folder, photos)
    (folder / "config.json").write_text(json.dumps({"model_type": model_type}))
    assert_pixels(ours(folder, photos), theirs(folder, photos), 1e-5)


@pytest.mark.all
@pytest.mark.parametrize(
    "name", ["microsoft/resnet-50", "google/vit-base-patch16-224", "facebook/dinov2-small"]
)
def test_real_processors_agree_within_a_level(folder, name):
    from huggingface_hub import hf_hub_download

    for file in ["preprocessor_config.json", "config.json"]:
        shutil.copy(hf_hub_download(name, file), folder)
    sizes = [(375, 500), (333, 251), (224, 224), (90, 301), (1200, 1601)]
    turns = [1, 3, 5, 8, 6]
    photos = [
        saved(photograph(*size), "JPEG", turn, quality=90) for size, turn in zip(sizes, turns)
    ]
    level = (
        1 / 255 / max(json.loads((folder / "preprocessor_config.json").read_text())["image_std"])
    )
    assert_pixels(ours(folder, photos), theirs(folder, photos), level)


def test_the_input_says_where_the_channels_go_and_whether_they_are_grey(photos, tmp_path):
    config = {"image_processor_type": "ViTImageProcessor", "size": SMALL, "image_std": 0.3}
    first, last, grey = (
        returning(tmp_path / str(at), [None, *shape])
        for at, shape in enumerate([(3, 12, 9), (12, 9, 3), (1, 12, 9)])
    )
    for each in [first, last, grey]:
        configure(each, {**config, "image_mean": 0.5})
    expected = theirs(first, photos)
    assert_pixels(ours(first, photos), expected, 1e-5)
    assert_pixels(ours(last, photos), [each.transpose(1, 2, 0) for each in expected], 1e-5)
    assert_pixels(ours(grey, photos[2:3]), [expected[2][:1]], 1e-5)
    unturned = theirs(first, [saved(photograph(31, 64), "JPEG")])
    assert_pixels(ours(first, photos[1:2], "preprocess(c, 'as_stored')"), unturned, 1e-5)


def test_what_cannot_be_obeyed_is_refused_by_name(folder, photos):
    by_hand = (
        "channels_first(normalize(center_crop(resample(decode_image(column, 3), 256, 'bicubic'), "
        "224), 127.5, 127.5))"
    )
    with refused("no preprocessor_config.json", by_hand):
        ours(folder, photos)
    vit = {"image_processor_type": "ViTImageProcessor"}
    for config, words in [
        ({**vit, "do_sharpen": True}, "'do_sharpen'"),
        (
            {"image_processor_type": "ViTImageProcessorFast", "do_center_crop": True},
            "'do_center_crop'",
        ),
        ({**vit, "crop_pct": 0.9}, "'crop_pct'"),
        ({**vit, "auto_map": {"AutoImageProcessor": "own.Code"}}, "'auto_map'"),
        ({**vit, "size": {"shortest_edge": 8, "longest_edge": 9}}, "longest_edge"),
        ({**vit, "size": {"shortest_edge": 8}}, "no height and width"),
        ({**vit, "resample": 9}, "'resample' is 9"),
        ({**vit, "image_std": [1, 0, 1]}, "'image_std'"),
        ({"image_processor_type": "DetrImageProcessor"}, "DetrImageProcessor"),
        ([], "no JSON object"),
    ]:
        configure(folder, config)
        with refused(words, "write the steps out"):
            ours(folder, photos)

    configure(folder, {"image_processor_type": "MobileNetV1ImageProcessor", "resample": 3})
    spec = by_hand.replace("column", "c")
    assert_pixels(ours(folder, photos[2:4], spec), theirs(folder, photos[2:4]), 1e-5)


def test_errors_suggest_it_where_the_file_is(spark, folder):
    configure(folder, {"image_processor_type": "ViTImageProcessor"})
    df = frame(spark, "photo binary, n int", [b""], [1])
    with refused("x=preprocess(photo)"):
        tfscore.load(folder).predict(df)
    with refused("feed preprocess(photo)"):
        tfscore.load(folder).predict(df, feed={"x": "photo"})
