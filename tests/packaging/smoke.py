"""Scores the MNIST shards in each way that there is, and prints what it found and ran on."""

import json
import sys
from pathlib import Path

from pyspark.ml import PipelineModel

import tfscore
from tfscore.ml import TfScoreModel

path, shards, folder = sys.argv[1:]
specs = {
    "feed": {"conv2d_input": "normalize(image, 0, 255)"},
    "fetch": {"digit": "argmax(logits)"},
}

spark = tfscore.session()
model = tfscore.load(path)
model.predict_files(
    shards, f"{folder}/files", keep=["label"], output_format="text", shards=2, **specs
)

digits = spark.read.format("tfrecord").load(shards)
digits.createTempView("digits")
PipelineModel([TfScoreModel(modelPath=path, **specs)]).save(f"{folder}/pipeline")
digits.write.parquet(f"{folder}/parquet")
digits.write.format("tfrecord").save(f"{folder}/tfrecord")
digits.write.json(f"{folder}/json")
model.predict_files(
    f"{folder}/json", f"{folder}/from-json", keep=["label"], output_format="parquet", **specs
)
fallback = spark.newSession()
fallback.conf.set("spark.tfscore.fallback", "true")
frames = {
    "json": spark.read.parquet(f"{folder}/from-json"),
    "parquet": model.predict(spark.read.parquet(f"{folder}/parquet").repartition(1), **specs),
    "columnar": model.predict(spark.read.parquet(f"{folder}/parquet"), **specs).repartition(2),
    "fallback": model.predict(fallback.read.format("tfrecord").load(f"{folder}/tfrecord"), **specs),
    "predict": model.predict(digits, **specs),
    "pipeline": PipelineModel.load(f"{folder}/pipeline").transform(digits),
    "sql": spark.sql(
        f"""SELECT * FROM tf_predict(TABLE(digits), '{path}',
            feed => map('conv2d_input', 'normalize(image, 0, 255)'),
            fetch => map('digit', 'argmax(logits)'))"""
    ),
}
lines = {
    way: sorted(f"{label} {digit}" for label, digit in frame.select("label", "digit").collect())
    for way, frame in frames.items()
}

jvm = spark._jvm
process = jvm.java.lang.management.ManagementFactory.getRuntimeMXBean().getName().split("@")[0]
mapped = Path(f"/proc/{process}/maps").read_text().split()
found = {
    "lines": lines,
    "spark": spark.version,
    "scala": jvm.scala.util.Properties.versionNumberString(),
    "java": jvm.java.lang.System.getProperty("java.specification.version"),
    "tensorflow": sorted({each for each in mapped if "libtensorflow_cc" in each}),
}
print(json.dumps(found))
