"""Records what a release stores: `python record.py FOLDER`, with its package.

The tests of later releases open the files, so a folder is never rewritten.
"""

import os
import shutil
import sys
from pathlib import Path

import tfscore
import tfscore.ml

# Stands for the folder in the files that name it.
HERE = "file:/FOLDER"
MODIFIED_SECONDS = 1_700_000_000
JOB = {"keep": "id", "shards": 3, "on_error": "skip", "mode": "resume"}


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
        file.write_text(file.read_text().replace(f"file:{Path.cwd()}", HERE))


def _write_pipeline():
    from pyspark.ml import PipelineModel

    stage = tfscore.ml.TfScoreModel(modelPath="model", fetch={"score": "y"}, onError="keep")
    PipelineModel([stage]).save("pipeline")


def main(folder):
    folder.mkdir()
    os.chdir(folder)
    _write_model_and_records()
    _write_half_a_job()
    _write_pipeline()
    for file in Path().rglob("*.crc"):
        file.unlink()
    shutil.rmtree("model/assets")


if __name__ == "__main__":
    main(Path(sys.argv[1]))
