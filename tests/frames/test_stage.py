"""The files of a saved `TfScoreModel`."""

import json
import shutil

import numpy as np
import pytest
from pyspark.ml import PipelineModel

from tests.support.scoring import column
from tfscore.ml import TfScoreModel


def test_a_pipeline_saved_by_the_jvm_holds_the_version_chosen(spark, heads, mlp, table, tmp_path):
    shutil.copytree(heads.path, tmp_path / "versions" / "1")
    shutil.copytree(mlp, tmp_path / "versions" / "2")
    df = spark.read.parquet(table).where("id < 5")
    stage = spark._jvm.io.tfscore.ml.TfScoreModel().setModelPath(f"{tmp_path}/versions")
    stages = spark.sparkContext._gateway.new_array(spark._jvm.org.apache.spark.ml.PipelineStage, 1)
    stages[0] = stage.setVersion(1)
    pipeline = spark._jvm.org.apache.spark.ml.Pipeline().setStages(stages)
    pipeline.fit(df._jdf).save(f"{tmp_path}/saved")
    shutil.rmtree(tmp_path / "versions")
    heads.check(PipelineModel.load(f"{tmp_path}/saved").transform(df).collect(), range(5))


def test_a_stage_neither_overwrites_its_own_model_nor_reads_a_later_format(heads, tmp_path):
    TfScoreModel(modelPath=heads.path).save(f"{tmp_path}/saved")
    with pytest.raises(Exception, match="save elsewhere"):
        TfScoreModel(modelPath=f"{tmp_path}/saved/model").write().overwrite().save(
            f"{tmp_path}/saved"
        )
    assert (tmp_path / "saved" / "model" / "saved_model.pb").exists()

    (tmp_path / "saved" / ".tfscore.json.crc").unlink()
    (tmp_path / "saved" / "tfscore.json").write_text(json.dumps({"formatVersion": 2}))
    with pytest.raises(Exception, match="upgrade tfscore"):
        TfScoreModel.load(f"{tmp_path}/saved")


def test_a_loaded_pipeline_can_be_saved_in_place(spark, heads, table, tmp_path):
    PipelineModel([TfScoreModel(modelPath=heads.path)]).save(f"{tmp_path}/saved")
    PipelineModel.load(f"{tmp_path}/saved").write().overwrite().save(f"{tmp_path}/saved")
    df = spark.read.parquet(table).where("id < 5")
    heads.check(PipelineModel.load(f"{tmp_path}/saved").transform(df).collect(), range(5))


def test_a_stage_holds_its_labels_until_it_is_given_another_model(spark, heads, tmp_path):
    names, saved = tmp_path / "it's = names.txt", f"{tmp_path}/saved"
    names.write_text('a\nb, "c"\nd=e\né\n')
    path = str(names).replace("'", "''")
    fetch = {"name": f"label(argmax(double), '{path}')", "total": "total"}
    PipelineModel([TfScoreModel(modelPath=heads.path, fetch=fetch)]).save(saved)
    names.unlink()
    PipelineModel.load(saved).write().overwrite().save(saved)
    names.write_text("0\n1\n2\n3\n")

    (stage,) = PipelineModel.load(saved).stages
    df = spark.createDataFrame([(row,) for row in np.eye(4).tolist()], "x array<float>")
    assert column(stage.transform(df), "name") == ["a", 'b, "c"', "d=e", "é"]
    top = stage.transform(df, {stage.fetch: {"top": f"label(top_k(double, 1), '{path}')"}})
    assert top.first().top.labels == ["a"]
    stage.setParams(modelPath=shutil.copytree(heads.path, tmp_path / "next"))
    assert column(stage.transform(df), "name") == ["0", "1", "2", "3"]


def test_a_stage_whose_labels_are_gone_replaces_no_saved_one(heads, tmp_path):
    TfScoreModel(modelPath=heads.path).save(f"{tmp_path}/saved")
    stage = TfScoreModel(modelPath=heads.path, fetch={"y": "label(argmax(double), '/no/names')"})
    with pytest.raises(Exception, match="no file of names at /no/names"):
        stage.write().overwrite().save(f"{tmp_path}/saved")
    TfScoreModel.load(f"{tmp_path}/saved")
