"""KerasHub's tasks, against their own `predict`. test_other_packages.py runs this file."""

import io
import string

import keras
import keras_hub
import numpy as np
import pytest
import sentencepiece

import tfscore
from tests.support import advice
from tests.support.scoring import assert_rows_equal

pytestmark = pytest.mark.usefixtures("spark")
models = keras_hub.models
TEXTS = ["The quick fox", "a good film about a fox and the dog", "", "Naïve!"]
SIZES = {"num_layers": 1, "num_heads": 2, "hidden_dim": 8, "intermediate_dim": 8}


@pytest.fixture(autouse=True)
def seed():
    keras.utils.set_random_seed(0)


def photos(height, width):
    return np.random.default_rng(0).integers(0, 256, (3, height, width, 3)).astype("float32")


def vit(preprocessor=None):
    backbone = models.ViTBackbone((8, 8, 3), 4, 1, 2, 8, 8)
    converter = keras_hub.layers.ViTImageConverter((8, 8), scale=1 / 127.5, offset=-1)
    preprocessor = preprocessor or models.ViTImageClassifierPreprocessor(converter)
    return models.ViTImageClassifier(backbone, 3, preprocessor=preprocessor)


def bert():
    words = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", "the", "fox", "a", "film", "!"]
    preprocessor = models.BertTextClassifierPreprocessor(models.BertTokenizer(words, True), 8)
    backbone = models.BertBackbone(len(words), max_sequence_length=8, **SIZES)
    return models.BertTextClassifier(backbone, 3, preprocessor=preprocessor)


def roberta():
    words = ["<s>", "<pad>", "</s>", "<mask>", *string.ascii_letters, *"Ġ.,!2Ã¯", "fo", "fox"]
    tokenizer = models.RobertaTokenizer(
        {word: at for at, word in enumerate(words)}, ["f o", "fo x"]
    )
    preprocessor = models.RobertaTextClassifierPreprocessor(tokenizer, 12)
    backbone = models.RobertaBackbone(len(words), max_sequence_length=12, **SIZES)
    return models.RobertaTextClassifier(backbone, 3, preprocessor=preprocessor)


def xlm_roberta():
    proto = io.BytesIO()
    options = {"vocab_size": 10, "model_type": "word", "minloglevel": 2}
    sentencepiece.SentencePieceTrainer.train(
        sentence_iterator=iter(TEXTS), model_writer=proto, **options
    )
    tokenizer = models.XLMRobertaTokenizer(proto.getvalue())
    preprocessor = models.XLMRobertaTextClassifierPreprocessor(tokenizer, 8)
    backbone = models.XLMRobertaBackbone(16, max_sequence_length=8, **SIZES)
    return models.XLMRobertaTextClassifier(backbone, 3, preprocessor=preprocessor)


def load(network, way, folder):
    if way == "memory":
        return tfscore.from_keras(network)
    network.save(folder / "model.keras")
    return tfscore.load(folder / "model.keras")


@pytest.mark.parametrize("way", ["memory", "file"])
def test_photos_of_any_size_are_resized_and_scaled(way, tmp_path):
    network = vit()
    model = load(network, way, tmp_path)
    for rows in photos(8, 8), photos(21, 13), photos(5, 30):
        assert_rows_equal(model, {"images": rows}, network.predict(rows, verbose=0), 1e-4)


def test_a_plain_layer_is_a_preprocessor_too():
    network, rows = vit(keras.layers.Rescaling(1 / 255)), photos(8, 8)
    expected = network.predict(rows, verbose=0)
    assert_rows_equal(tfscore.from_keras(network), {"images": rows}, expected, 1e-4)


@pytest.mark.parametrize("way", ["memory", "file"])
@pytest.mark.parametrize("make", [bert, roberta, xlm_roberta])
def test_texts_are_tokenized(make, way, tmp_path):
    network = make()
    model = load(network, way, tmp_path)
    assert_rows_equal(model, {"text": TEXTS}, network.predict(TEXTS, verbose=0))


def test_a_preprocessor_that_cannot_be_exported_is_left_to_the_user():
    network = bert()
    prepare = network.preprocessor
    network.preprocessor = lambda x: prepare(x["question"])
    fields = {"question": TEXTS, "answer": TEXTS[::-1]}
    ids = {key: np.asarray(value) for key, value in network.preprocessor(fields).items()}
    expected = network.predict({key: np.array(value) for key, value in fields.items()}, verbose=0)
    with pytest.raises(tfscore.TfScoreError, match="preprocessor") as caught:
        tfscore.from_keras(network)

    exec(advice.command(caught, "model.preprocessor ="), {"model": network})

    columns = {key: value.astype(int) for key, value in ids.items()}
    assert_rows_equal(tfscore.from_keras(network), columns, expected)
