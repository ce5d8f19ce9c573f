"""Records what a release stores: `python -m tests.released.record FOLDER`.

The tests of later releases open the files, so a folder is never rewritten.
"""

import json
import os
import shutil
import sys
from pathlib import Path

import tfscore
import tfscore.ml
from tests.support import commands, lakes

# Stands for the folder in the files that name it.
HERE = "file:/FOLDER"
MODIFIED_SECONDS = 1_700_000_000
JOB = {"keep": "id", "shards": 3, "on_error": "skip", "mode": "resume"}
WHERE = "id < 4"
NAMES = ["low", "middle", "high"]


def _write_model_and_records():
    import tensorflow as tf

    module = tf.Module()
    module.weights = tf.Variable([[0.5], [-2.0]])
    spec = tf.TensorSpec([None, 2], name="x")
    module.serve = tf.function(lambda x: {"y": (x @ module.weights)[:, 0]}, input_signature=[spec])
    tf.saved_model.save(module, "model", signatures=module.serve)
    Path("input").mkdir()
    for file in range(3):
        with tf.io.TFRecordWriter(f"input/{file}.tfrecord") as writer:
            for row in range(3 * file, 3 * file + 3):
                example = tf.train.Example()
                example.features.feature["id"].int64_list.value.append(row)
                example.features.feature["x"].float_list.value.extend([row, 1, 0][: 2 + (row == 1)])
                writer.write(example.SerializeToString())
        os.utime(f"input/{file}.tfrecord", (MODIFIED_SECONDS, MODIFIED_SECONDS))


def _write_half_a_job():
    report = tfscore.load("model").predict_files("input", "resume", **JOB)
    for file in ["_SUCCESS", Path(report.files[1]).name, "_tfscore_resume/parts/1.json"]:
        Path("resume", file).unlink()
    for file in Path("resume").rglob("*.json"):
        _hide_folder(file)


def _write_pipeline():
    from pyspark.ml import PipelineModel

    stage = tfscore.ml.TfScoreModel(modelPath="model", fetch={"score": "y"}, onError="keep")
    PipelineModel([stage]).save("pipeline")


def _write_labelled_stage():
    Path("names.txt").write_text("\n".join(NAMES))
    fetch = {"name": 'label(argmax(output_0), "names.txt")'}
    tfscore.ml.TfScoreModel(modelPath="compiled", fetch=fetch).save("labelled")
    Path("names.txt").unlink()


def _write_tables():
    """A Delta table of six rows, a checkpoint that has scored them, and parts with four."""
    home, settings = lakes.install(Path("unused").resolve())
    flags, env = commands.conf_flags(settings), {"SPARK_HOME": home}
    events, scores = (f"delta.`file:{Path.cwd()}/{name}`" for name in ("events", "scores"))
    rows = "SELECT id, array(float(id), 1F) x FROM range(0, 6, 1, 1)"
    create = f"CREATE TABLE {events} USING delta AS {rows}"
    in_memory = "--conf", "spark.sql.catalogImplementation=in-memory"
    commands.run(home / "bin/spark-sql", *flags, *in_memory, "-e", create, env=env)
    predict = "predict", "--model", "model", "--input-table", events, *flags, *in_memory
    commands.cli(*predict, "--output-table", scores, "--checkpoint", "checkpoint", env=env)
    commands.cli(*predict, "--output", "selected", "--where", WHERE, "--keep", "id", env=env)
    _hide_folder(Path("checkpoint/tfscore.json"))


def _hide_folder(file):
    file.write_text(file.read_text().replace(f"file:{Path.cwd()}", HERE))


def _write_compiled():
    """A model with each kind of constant, and TensorFlow's results for a few rows."""
    import keras
    import numpy as np
    import tensorflow as tf

    keras.utils.set_random_seed(0)
    layers, random = keras.layers, np.random.default_rng(0)
    image, words = (
        keras.Input((6, 6, 3), name="image"),
        keras.Input((4,), dtype="string", name="words"),
    )
    seen = layers.GlobalMaxPooling2D()(layers.BatchNormalization()(layers.Conv2D(8, 3)(image)))
    read = layers.GRU(4)(layers.Embedding(4, 20)(layers.StringLookup(vocabulary=[*"abc"])(words)))
    scores = layers.Dense(3, "softmax")(layers.Concatenate()([seen, read]))
    network = keras.Model({"image": image, "words": words}, scores)
    network.export("uncompiled", verbose=False)
    tfscore.load("uncompiled").compile("compiled")
    shutil.rmtree("uncompiled")
    inputs = {
        "image": random.random((3, 6, 6, 3)).round(2),
        "words": random.choice([*"abcz"], (3, 4)),
    }
    outputs = network({name: tf.constant(value) for name, value in inputs.items()})
    rows = {name: value.tolist() for name, value in inputs.items()}
    Path("compiled.expected").write_text(json.dumps([rows, outputs.numpy().tolist()]))


def main(folder):
    folder.mkdir()
    os.chdir(folder)
    _write_model_and_records()
    _write_half_a_job()
    _write_pipeline()
    _write_compiled()
    _write_labelled_stage()
    _write_tables()
    for file in Path().rglob("*.crc"):
        file.unlink()
    shutil.rmtree("model/assets")


if __name__ == "__main__":
    main(Path(sys.argv[1]))
