# Databricks notebook source
# MAGIC %md
# MAGIC # Embed a table of text with tfscore
# MAGIC
# MAGIC Use dedicated compute, with the tfscore jar, the tfscore wheel and `huggingface_hub` as
# MAGIC libraries (see `docs/databricks.md`). It needs no TensorFlow. The model may also be a
# MAGIC folder in a volume. The notebook replaces two tables named `tfscore_*` in the schema.

# COMMAND ----------

# ruff: noqa: F821 - Databricks defines spark, dbutils and display.
import tfscore

dbutils.widgets.text("model", "hf://sentence-transformers/all-MiniLM-L6-v2")
dbutils.widgets.text("schema", "main.default")
schema = dbutils.widgets.get("schema")

encoder = tfscore.load(dbutils.widgets.get("model"))
display(encoder)

# COMMAND ----------

# MAGIC %md ## A sample table

# COMMAND ----------

texts = ["The battery was dead after two hours.", "Arrived a week late.", "Lovely sound."]
sample = spark.createDataFrame(list(enumerate(texts)), "id long, review string")
sample.write.mode("overwrite").saveAsTable(f"{schema}.tfscore_reviews")

# COMMAND ----------

# MAGIC %md ## Embed it
# MAGIC Spark reads and writes the tables, so Unity Catalog's permissions apply.

# COMMAND ----------

feed = {"input_ids": "tokenize(review)"}
embedded = encoder.predict(spark.table(f"{schema}.tfscore_reviews"), feed=feed)
embedded.write.mode("overwrite").saveAsTable(f"{schema}.tfscore_embeddings")
display(spark.table(f"{schema}.tfscore_embeddings"))
