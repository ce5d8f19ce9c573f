"""Light models, so that the cost of a feature is not hidden behind that of a network."""

import json
from pathlib import Path

from benchmarks import files
from benchmarks.networks.text import SOURCES, sentences

WIDTH, CLASSES, STEPS, SIDE, VOCABULARY = 24, 10, 32, 64, 30522
PLANS = ["free", "basic", "plus", "family", "business"]


def keras_models():
    import keras
    from keras import layers

    def chain(shape, *stack, dtype="float32"):
        return keras.Sequential([keras.Input(shape, dtype=dtype, name="x"), *stack])

    def head():
        return layers.Dense(48, activation="relu"), layers.Dense(CLASSES)

    age, spend = (keras.Input((1,), name=name) for name in ("age", "spend"))
    plan = keras.Input((1,), dtype="string", name="plan")
    encoded = layers.StringLookup(vocabulary=PLANS, output_mode="one_hot")(plan)
    joined = layers.Concatenate()([age, spend, keras.ops.cast(encoded, "float32")])

    names = "input_ids", "attention_mask"
    ids, mask = (keras.Input((None,), dtype="int32", name=name) for name in names)
    states = layers.Dense(16, activation="tanh")(layers.Embedding(VOCABULARY, 32)(ids))
    states *= keras.ops.cast(mask, "float32")[..., None]

    words = layers.TextVectorization(output_sequence_length=24)
    words.adapt(sentences(500))
    embedding = layers.Embedding(words.vocabulary_size(), 16)
    convolutions = [layers.Conv2D(size, 3, 2, activation="relu") for size in (16, 32)]
    return {
        "numbers": chain((WIDTH,), layers.Dense(96, activation="relu"), *head()),
        "columns": keras.Model([age, spend, plan], keras.Sequential(head())(joined)),
        "steps": chain((STEPS, 3), layers.Conv1D(16, 3), layers.GlobalMaxPool1D(), *head()),
        "pixels": chain((SIDE, SIDE, 3), *convolutions, layers.GlobalAvgPool2D(), *head()),
        "tokens": keras.Model([ids, mask], states),
        "words": chain((), words, embedding, layers.GlobalAvgPool1D(), *head(), dtype="string"),
    }


def export_functions(folder):
    """Signatures that Keras does not write."""
    import tensorflow as tf

    from tests.support.models import export

    table = tf.Variable(tf.random.stateless_normal([VOCABULARY, CLASSES], [0, 1]))
    longs = tf.TensorSpec([None], tf.int64)

    def save(name, function, **inputs):
        export(folder / name, lambda **x: {"output_0": function(**x)}, [table], **inputs)

    def of_examples(examples):
        features = {"x": tf.io.FixedLenFeature([WIDTH], tf.float32)}
        return tf.io.parse_example(examples, features)["x"] @ table[:WIDTH]

    def of_sparse(indices, values, shape):
        return tf.sparse.sparse_dense_matmul(tf.SparseTensor(indices, values, shape), table)

    def of_ragged(values, splits):
        return tf.reduce_sum(tf.RaggedTensor.from_row_splits(tf.gather(table, values), splits), 1)

    save("examples", of_examples, examples=tf.TensorSpec([None], tf.string))
    pairs, floats = tf.TensorSpec([None, 2], tf.int64), tf.TensorSpec([None])
    save("sparse", of_sparse, indices=pairs, values=floats, shape=tf.TensorSpec([2], tf.int64))
    save("ragged", of_ragged, values=longs, splits=longs)
    save("one row", lambda x: tf.reduce_mean(tf.gather(table, x), 0), x=longs)
    save("lookup", lambda item: tf.gather(table, item), item=longs)
    save("texts", lambda x: tf.strings.upper(x), x=tf.TensorSpec([None], tf.string))


def make(folder):
    import huggingface_hub
    import keras

    keras.utils.set_random_seed(0)
    for name, model in keras_models().items():
        model.export(folder / name, verbose=False)
    export_functions(folder)
    tokenizer = huggingface_hub.hf_hub_download(SOURCES["minilm"][0], "tokenizer.json")
    plain = {**json.loads(Path(tokenizer).read_bytes()), "truncation": None, "padding": None}
    (folder / "tokens" / "tokenizer.json").write_text(json.dumps(plain))
    processor = {"image_processor_type": "ViTImageProcessor", "size": SIDE}
    (folder / "pixels" / "preprocessor_config.json").write_text(json.dumps(processor))


def path(name):
    return files.made("sweep/models", make) / name
