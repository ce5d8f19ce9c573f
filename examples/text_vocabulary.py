"""Scores sentences with a model whose vocabulary is a file among its assets.

Run it with `.venv/bin/python -m examples.text_vocabulary`.
"""

import tempfile
from pathlib import Path

import tensorflow as tf

import tfscore

WEIGHTS = {"good": 1.5, "great": 2.5, "love": 2.0, "bad": -1.5, "awful": -2.5, "broke": -2.0}
REVIEWS = ["Great phone, I love it", "Awful. It broke in a day", "It is a phone"]


class Sentiment(tf.Module):
    """Adds up a weight for each word; a word outside the vocabulary weighs nothing."""

    def __init__(self, vocabulary_file):
        columns = tf.lookup.TextFileIndex
        words = tf.lookup.TextFileInitializer(
            str(vocabulary_file), tf.string, columns.WHOLE_LINE, tf.int64, columns.LINE_NUMBER
        )
        self.vocabulary = tf.lookup.StaticVocabularyTable(words, num_oov_buckets=1)
        self.weights = tf.Variable([*WEIGHTS.values(), 0.0])

    @tf.function(input_signature=[tf.TensorSpec([None], tf.string, name="text")])
    def serve(self, text):
        words = tf.strings.split(tf.strings.regex_replace(tf.strings.lower(text), r"\W", " "))
        weights = tf.gather(self.weights, self.vocabulary.lookup(words))
        return {"logit": tf.reduce_sum(weights, axis=1)}


def main(folder):
    (folder / "vocabulary.txt").write_text("\n".join(WEIGHTS))
    sentiment = Sentiment(folder / "vocabulary.txt")
    tf.saved_model.save(sentiment, str(folder / "model"), signatures=sentiment.serve)
    (folder / "vocabulary.txt").unlink()  # The export holds its own copy.

    spark = tfscore.session()
    model = tfscore.load(folder / "model")
    fetch = {"positive": "sigmoid(logit)"}

    # A DataFrame: the input `text` takes the column of its name, and a null gives a null.
    reviews = spark.createDataFrame([(text,) for text in [*REVIEWS, None]], "text string")
    scored = model.predict(reviews, fetch=fetch)
    scored.show(truncate=False)

    # A text file: a lone string input takes the line.
    (folder / "reviews.txt").write_text("\n".join(REVIEWS))
    model.predict_files(
        folder / "reviews.txt", folder / "scores", fetch=fetch, keep=["value"], shards=1
    )
    print((folder / "scores" / "part-00000.json").read_text())

    # A few values, with no Spark job.
    print(model.predict_instances(["good", "bad"], fetch=fetch))
    return scored


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        main(Path(scratch))
