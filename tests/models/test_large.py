"""Weights over 2 GB, which no protocol buffer holds. Each step has a process, for its memory."""

import json
import shutil

import pytest

from tests.support import commands
from tests.support.records import part_lines

ROWS, WIDTH = 2_200_000, 256
EXPORT = f"""
import sys, tensorflow as tf
from tests.support.models import export
table = tf.Variable(tf.range({ROWS}.0)[:, None] + tf.range({WIDTH}.0))
export(sys.argv[1], lambda x: {{"y": tf.reduce_max(tf.gather(table, x), 1)}}, [table],
       x=tf.TensorSpec([None], tf.int64))
print(0)
"""


@pytest.mark.all
def test_a_table_of_over_2_gb_is_compiled_and_scored_without_tensorflow(tmp_path):
    ids = [0, ROWS // 2, ROWS - 1]
    (tmp_path / "ids.json").write_text("".join(f'{{"x": {each}}}\n' for each in ids))
    commands.python(EXPORT, tmp_path / "model")
    commands.cli("compile", tmp_path / "model", "--output", tmp_path / "compiled")
    shutil.rmtree(tmp_path / "model")

    commands.cli(
        *("predict", "--model", tmp_path / "compiled", "--input", tmp_path / "ids.json"),
        *("--output", tmp_path / "out", "--conf", "spark.tfscore.tensorflow.path=none"),
    )

    shutil.rmtree(tmp_path / "compiled")
    found = [json.loads(line)["y"] for line in part_lines(tmp_path / "out")]
    assert found == [each + WIDTH - 1 for each in ids]
