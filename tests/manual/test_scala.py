"""Runs the manual's Scala examples in spark-shell, on local paths."""

import json
import re
import shutil

import tensorflow as tf

from tests.support import ROOT, commands
from tests.support.markdown import BLOCK
from tests.support.models import export
from tests.support.records import part_lines
from tfscore import _jars

GIVEN = """
import org.apache.spark.ml.{Pipeline, PipelineModel}
import org.apache.spark.ml.feature.VectorAssembler
import org.apache.spark.sql.functions._
import io.tfscore.ml.TfScoreModel
val df = spark.read.format("tfrecord").load("mnist")
  .withColumn("age", lit(2F)).withColumn("plan", lit("A"))
val assembler = new VectorAssembler().setInputCols(Array.fill(4)("age")).setOutputCol("features")
val churn = io.tfscore.TfScore.load(spark, "models/plans")
df.selectExpr("1L id", "array(1F, 2F, 3F, 4F) x", "date('2026-12-25') day").limit(3)
  .createTempView("events")
"""
SHOWN = """
val piped = PipelineModel.load("pipelines/churn").transform(df).select("probability").first()
val called = spark.sql("SELECT churn(age => 2F, plan => 'abc')").first()
val right = scored.where("label = digit").count()
println(s"[$right, $piped, $called, ${spark.table("scores").count()}]")
"""


def test_the_scala_examples_run(demo, tmp_path):
    shutil.copytree(demo.folder / "model", tmp_path / "models/digits")
    shutil.copytree(demo.folder / "digits", tmp_path / "mnist")
    export(
        tmp_path / "models/churn",
        lambda x: {"y": tf.reduce_sum(x, 1, keepdims=True)},
        x=tf.TensorSpec([None, 4]),
    )
    export(
        tmp_path / "models/plans",
        lambda age, plan: {"output_0": (age + tf.cast(tf.strings.length(plan), "float"))[:, None]},
        age=tf.TensorSpec([None]),
        plan=tf.TensorSpec([None], tf.string),
    )
    text = "".join(page.read_text() for page in sorted(ROOT.glob("docs/*.md"), reverse=True))
    code = "".join(code for _, language, code in BLOCK.findall(text) if language == "scala")
    code = re.sub("hdfs:///|s3a://bucket/", "", code)
    # One block, so that any error keeps the last line from printing.
    (tmp_path / "manual.scala").write_text(f"{{{GIVEN}{code}{SHOWN}}}\nsys.exit()\n")

    shell = _jars.spark_home() / "bin" / "spark-shell"
    settings = {
        "spark.sql.catalogImplementation": "in-memory",
        "spark.sql.warehouse.dir": tmp_path / "warehouse",
    }
    flags = "--jars", commands.jar(), *commands.conf_flags(settings), "-I", "manual.scala"
    done = commands.run(shell, *flags, cwd=tmp_path)

    shown = re.search(r"(?m)^\[\d+, .*\]$", done.stdout)
    assert shown, done.stdout[-3000:] + done.stderr[-3000:]
    right = sum(label == digit for label, digit in demo.pairs)
    assert json.loads(shown[0]) == [right, [8], [5], 3]
    assert sorted(part_lines(tmp_path / "predictions")) == [f"{a} {b}" for a, b in demo.pairs]
