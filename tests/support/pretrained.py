"""A folder like those of Hugging Face's `save_pretrained`, with a tiny encoder in it."""

import json
import string

import numpy as np
import tensorflow as tf
from tokenizers import BertWordPieceTokenizer, Tokenizer

from tests.support.models import export

LABELS = ["negative", "neutral", "positive"]


def write_tokenizer(path, words=("the", "was", "battery")):
    """It is saved with padding and a short truncation, as after a call in Python."""
    letters = string.ascii_lowercase + ".,;?"
    special = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]"]
    pieces = [*special, *words, *letters, *(f"##{letter}" for letter in letters)]
    tokenizer = BertWordPieceTokenizer({piece: index for index, piece in enumerate(pieces)})
    tokenizer.enable_padding(length=8)
    tokenizer.enable_truncation(8)
    tokenizer.save(str(path))
    return path


def write_pretrained(folder):
    random = np.random.default_rng(0)
    words, places, head = (
        tf.Variable(random.normal(size=shape), dtype=tf.float32)
        for shape in [(100, 8), (128, 8), (8, len(LABELS))]
    )

    def encode(input_ids, attention_mask, token_type_ids):
        x = tf.gather(words, input_ids + token_type_ids) + places[: tf.shape(input_ids)[1]]
        hidden = 1e9 * tf.cast(1 - attention_mask, tf.float32)[:, None]
        x += tf.nn.softmax(tf.matmul(x, x, transpose_b=True) / 16 - hidden) @ x
        return {"last_hidden_state": x, "logits": x[:, 0] @ head}

    names = ["input_ids", "attention_mask", "token_type_ids"]
    specs = dict.fromkeys(names, tf.TensorSpec([None, None], tf.int32))
    export(folder / "saved_model" / "1", encode, [words, places, head], **specs)
    write_tokenizer(folder / "tokenizer.json")
    config = {"max_position_embeddings": 128, "id2label": dict(enumerate(LABELS))}
    (folder / "config.json").write_text(json.dumps(config))
    (folder / "tokenizer_config.json").write_text(json.dumps({"model_max_length": int(1e30)}))
    (folder / "sentence_bert_config.json").write_text(json.dumps({"max_seq_length": 128}))
    (folder / "tf_model.h5").write_bytes(b"\x89HDF")
    return folder


def embeddings(folder, texts, tokenizer=None, longest=128):
    """What Python's `tokenizers` and TensorFlow give for each text alone, at unit length."""
    tokenizer = Tokenizer.from_file(str(tokenizer or folder / "tokenizer.json"))
    tokenizer.no_padding()
    tokenizer.enable_truncation(longest)
    saved = tf.saved_model.load(str(folder / "saved_model" / "1"))

    def embed(text):
        ids = tf.constant([tokenizer.encode(text).ids])
        outputs = saved.signatures["serving_default"](
            input_ids=ids, attention_mask=tf.ones_like(ids), token_type_ids=tf.zeros_like(ids)
        )
        return tf.math.l2_normalize(tf.reduce_mean(outputs["last_hidden_state"][0], 0))

    return np.stack([embed(text) for text in texts])
