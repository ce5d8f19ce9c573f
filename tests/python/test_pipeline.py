"""tfscore.ml.TfScoreModel in Spark ML pipelines, within Python and across to Scala."""

import shutil

import numpy as np
import pytest
from pyspark.ml import Pipeline, PipelineModel
from pyspark.ml.feature import VectorAssembler
from pyspark.sql import DataFrame

import tfscore
from tests.support.models import mlp_rows, reference
from tfscore.ml import TfScoreModel

ROWS = mlp_rows(5)
SPECS = {"feed": {"x": "features"}, "fetch": {"scores": "y", "best": "argmax(y)"}}


@pytest.fixture(scope="module")
def df(spark):
    return spark.createDataFrame(ROWS.tolist(), "a float, b float, c float, d float")


def fit(df, path):
    assembler = VectorAssembler(inputCols=df.columns, outputCol="features")
    return Pipeline(stages=[assembler, TfScoreModel(modelPath=path, **SPECS)]).fit(df)


def assert_scored(scored, mlp):
    expected, rows = reference(mlp, x=ROWS)["y"], scored.collect()
    assert scored.columns[-2:] == ["scores", "best"]
    np.testing.assert_allclose([row.scores for row in rows], expected, atol=1e-5)
    assert [row.best for row in rows] == expected.argmax(1).tolist()


def test_a_saved_pipeline_scores_in_both_languages_after_its_model_is_gone(df, mlp, tmp_path):
    spark, original = df.sparkSession, shutil.copytree(mlp, tmp_path / "model")
    fit(df, original).save(str(tmp_path / "by-python"))
    shutil.rmtree(original)

    in_scala = spark._jvm.org.apache.spark.ml.PipelineModel.load(str(tmp_path / "by-python"))
    assert_scored(DataFrame(in_scala.transform(df._jdf), spark), mlp)
    in_scala.save(str(tmp_path / "by-scala"))
    assert_scored(PipelineModel.load(str(tmp_path / "by-scala")).transform(df), mlp)


def test_every_param_survives_saving(spark, mlp, tmp_path):
    plain = {"signature": "serving_default", "tags": ["serve"], "engine": "tensorflow"}
    plain |= {"opLibraries": [], "batchSize": 3, "onError": "keep", "maxErrors": 2**40}
    plain |= {"allowRandom": True}
    shutil.copytree(mlp, tmp_path / "versions" / "7")
    stage = TfScoreModel(modelPath=tmp_path / "versions", version=7, **plain, **SPECS)

    stage.save(str(tmp_path / "stage"))
    loaded = TfScoreModel.load(str(tmp_path / "stage"))

    assert loaded.uid == stage.uid
    assert {param.name: value for param, value in loaded.extractParamMap().items()} == {
        "modelPath": str(tmp_path / "versions"),
        "version": 7,
        "feed": ["x=features"],
        "fetch": ["scores=y", "best=argmax(y)"],
        **plain,
    }
    assert {param.name() for param in stage._java_obj.params()} == {p.name for p in stage.params}


def test_a_param_map_changes_one_call_and_not_the_stage(df, mlp):
    pipeline = fit(df, mlp)
    stage = pipeline.stages[-1]
    assert pipeline.transform(df, {stage.fetch: {"other": "y"}}).columns[-1] == "other"
    assert_scored(pipeline.transform(df), mlp)


def test_a_mistake_raises_our_error(df, mlp):
    with pytest.raises(tfscore.TfScoreError, match="features"):
        TfScoreModel(modelPath=mlp, **SPECS).transform(df)
    with pytest.raises(tfscore.TfScoreError, match="modelPath"):
        TfScoreModel().transform(df)
    with pytest.raises(tfscore.TfScoreError, match="cannot hold '='"):
        TfScoreModel(fetch={"a=b": "y"})
