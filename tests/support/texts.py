"""Made-up texts, tokenizers that are trained on them, and a model that returns its inputs."""

import json

import numpy as np
import tensorflow as tf
import tokenizers
from tokenizers import Tokenizer, processors

import tfscore
from tests.support.models import export

WORDS = [
    "the",
    "battery",
    "was",
    "dead",
    "café",
    "crème",
    "Zürich",
    "naïve",
    "東京",
    "🍮",
    "👩\u200d👩\u200d👧",
    "don't",
    "3.14",
    "UPPER",
]
SPECIAL = ["[UNK]", "[CLS]", "[SEP]", "[PAD]"]
PAD, LONGEST = SPECIAL.index("[PAD]"), 48
NAMES = ["input_ids", "attention_mask", "token_type_ids"]


def sentences(count, seed=0):
    random = np.random.default_rng(seed)
    return [" ".join(random.choice(WORDS, random.integers(1, 12))) for _ in range(count)]


def train(kind):
    options = {"special_tokens": SPECIAL, "vocab_size": 400, "show_progress": False}
    if kind == "WordPiece":
        tokenizer = tokenizers.BertWordPieceTokenizer()
    elif kind == "BPE":
        tokenizer = tokenizers.ByteLevelBPETokenizer()
    else:
        tokenizer, options["unk_token"] = tokenizers.SentencePieceUnigramTokenizer(), "[UNK]"
    tokenizer.train_from_iterator(sentences(50), **options)
    tokenizer = Tokenizer.from_str(tokenizer.to_str())
    tokenizer.post_processor = processors.BertProcessing(("[SEP]", 2), ("[CLS]", 1))
    return tokenizer


def saved(folder, tokenizer, function, names=NAMES, shape=(None, None)):
    export(folder, function, **dict.fromkeys(names, tf.TensorSpec(shape, tf.int32)))
    tokenizer.save(str(folder / "tokenizer.json"))
    (folder / "tokenizer_config.json").write_text(json.dumps({"pad_token": "[PAD]"}))
    (folder / "sentence_bert_config.json").write_text(json.dumps({"max_seq_length": LONGEST}))
    return tfscore.load(folder)


def echo(**inputs):
    return {f"{key}_": tf.identity(value) for key, value in inputs.items()}
