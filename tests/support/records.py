"""Writes and reads TFRecords with TensorFlow, the reference for our own reader and writer."""

from pathlib import Path

import numpy as np
import tensorflow as tf


def example(**features):
    """A serialized tf.Example. A feature is a value or a list of them; None is left out."""
    message = tf.train.Example()
    for name, value in features.items():
        if value is not None:
            message.features.feature[name].CopyFrom(feature(value))
    return message.SerializeToString(deterministic=True)


def feature(value):
    """A tf.train.Feature of the kind that the values have; an empty list gives none."""
    values = np.asarray(value, dtype=object).ravel().tolist()
    if not values:
        return tf.train.Feature()
    if isinstance(values[0], (str, bytes)):
        encoded = [each.encode() if isinstance(each, str) else each for each in values]
        return tf.train.Feature(bytes_list=tf.train.BytesList(value=encoded))
    if any(isinstance(each, (float, np.floating)) for each in values):
        return tf.train.Feature(float_list=tf.train.FloatList(value=values))
    return tf.train.Feature(int64_list=tf.train.Int64List(value=values))


def write_records(path, records, compression=""):
    """Writes byte strings as a TFRecord file; `compression` is "", "GZIP" or "ZLIB"."""
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    with tf.io.TFRecordWriter(str(path), compression) as writer:
        for record in records:
            writer.write(record)
    return path


def read_records(path, compression=""):
    return list(tf.data.TFRecordDataset(str(path), compression).as_numpy_iterator())


def parts(folder):
    """The part files of an output, in order."""
    return sorted(path for path in Path(folder).iterdir() if path.name[0] not in "._")


def part_lines(folder):
    """The lines of all of an output's parts, in order."""
    return [line for part in parts(folder) for line in part.read_text().splitlines()]
