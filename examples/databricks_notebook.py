# Databricks notebook source
# MAGIC %md
# MAGIC # Score handwritten digits with tfscore
# MAGIC
# MAGIC Use dedicated compute, with the tfscore jar, the tfscore wheel and `tensorflow-cpu` as
# MAGIC cluster libraries (see `docs/databricks.md`). Run `make demo`, and upload `build/demo` to
# MAGIC the folder that the widget names. This notebook has run on a local Spark only.

# COMMAND ----------

# ruff: noqa: F821 - Databricks defines spark, dbutils and display.
import tfscore

dbutils.widgets.text("folder", "/Volumes/main/default/tfscore/demo")
folder = dbutils.widgets.get("folder")

model = tfscore.load(f"{folder}/model")
display(model)

# COMMAND ----------

# MAGIC %md ## A DataFrame

# COMMAND ----------

feed = {"conv2d_input": "normalize(image, 0, 255)"}
fetch = {"digit": "argmax(logits)"}

digits = spark.read.format("tfscore.tfrecord").load(f"{folder}/digits")
scored = model.predict(digits, feed=feed, fetch=fetch)
display(scored.groupBy("label", "digit").count().orderBy("label", "digit"))

# COMMAND ----------

# MAGIC %md ## Files to files, which is faster

# COMMAND ----------

report = model.predict_files(
    f"{folder}/digits",
    f"{folder}/scores",
    feed=feed,
    fetch=fetch,
    keep=["label"],
    output_format="parquet",
    mode="overwrite",
)
print(f"{report.rows:,} rows in {report.seconds:.1f} seconds")

scores = spark.read.parquet(f"{folder}/scores")
display(scores.selectExpr("avg(int(label = digit)) AS accuracy"))
