"""`models:/` and `runs:/`, against a real MLflow registry."""

import json
import shutil
import sys

import keras
import numpy as np
import pytest
from pyspark.ml import PipelineModel
from pyspark.sql import functions as F

import tfscore
from tests.support import advice, commands, registry
from tests.support.models import mlp_rows, reference
from tests.support.records import part_lines
from tests.support.registry import QUICKLY, BareScale, Scale, register, scores
from tfscore import _launcher
from tfscore.ml import TfScoreModel

X = mlp_rows(5)
STAGE_OVER_CONNECT = """
    import json, sys
    from pyspark.sql import SparkSession
    from tfscore.ml import TfScoreModel
    df = SparkSession.builder.remote(sys.argv[1]).getOrCreate().sql("SELECT array(1, 2, 3, 4) a")
    specs = {"feed": {"x": "a"}, "fetch": {"y": "output_0"}, "batchSize": 2}
    stage = TfScoreModel(modelPath="models:/scale@champion", engine="tensorflow", **specs)
    print(json.dumps([row.y for row in stage.transform(df).collect()]))
"""


def close(found, expected):
    np.testing.assert_allclose(found, expected, atol=1e-5)


def log(mlflow, model, flavor="tensorflow", **options):
    with mlflow.start_run():
        return getattr(mlflow, flavor).log_model(model, name="model", **QUICKLY, **options)


@pytest.fixture(scope="module")
def scale(mlflow):
    """Versions 1 and 2 of `scale`, whose results are those of `Scale(version)`."""
    logged = [log(mlflow, Scale(version)) for version in (1, 2)]
    for each in logged:
        register(mlflow, "scale", each.model_uri)
    return logged


@pytest.fixture
def point(mlflow, scale):
    """Moves the alias `champion`, which starts at version 1."""

    def move(version):
        mlflow.MlflowClient().set_registered_model_alias("scale", "champion", version)

    move(1)
    return move


@pytest.fixture(scope="module")
def churn(mlflow):
    from mlflow.models import infer_signature

    network = registry.churn(keras)
    logged = log(mlflow, network, signature=infer_signature(registry.USERS))
    register(mlflow, "churn", logged.model_uri, alias="champion")
    return registry.churn_scores(network)


def test_each_form_of_uri_gives_its_version(rows, scale, point):
    forms = {
        "models:/scale/1": (1, 1),
        "models:/scale/latest": (2, 2),
        "models:/scale@champion": (1, 1),
        f"runs:/{scale[1].run_id}/model": (2, None),
        scale[0].model_uri: (1, None),
    }
    for uri, (factor, version) in forms.items():
        model = tfscore.load(uri)
        close(scores(model, rows), Scale(factor)(X))
        assert (model.uri, model.version) == (uri, version)
        assert uri in repr(model)


@pytest.mark.all
def test_a_keras_model_with_named_inputs_and_lookups_equals_predict(spark, churn):
    close(scores(tfscore.load("models:/churn@champion"), registry.users(spark)), churn)


def test_a_running_stream_keeps_its_version_after_the_alias_moves(spark, rows, point, tmp_path):
    model = tfscore.load("models:/scale@champion")
    rows.write.parquet(str(tmp_path / "in"))
    stream = spark.readStream.schema(rows.schema).parquet(str(tmp_path / "in"))
    scored = model.predict(stream, fetch={"y": "output_0", "version": "_model_version"})
    query = scored.writeStream.format("memory").queryName("kept_version").start()
    try:
        query.processAllAvailable()
        point(2)
        moved = tfscore.load("models:/scale@champion")
        rows.withColumn("id", F.col("id") + 5).write.mode("append").parquet(str(tmp_path / "in"))
        query.processAllAvailable()
    finally:
        query.stop()

    found = spark.table("kept_version").orderBy("id").collect()
    close([row.y for row in found], np.tile(Scale(1)(X), (2, 1)))
    assert {row.version for row in found} == {1}
    assert (moved.version, moved.fingerprint != model.fingerprint) == (2, True)
    close(scores(moved, rows), Scale(2)(X))


def test_a_stage_keeps_its_version_and_is_saved_with_it(rows, point, tmp_path, monkeypatch):
    fetch = {"y": "output_0", "version": "_model_version"}
    stage = TfScoreModel(modelPath="models:/scale@champion", fetch=fetch)
    stage.transform(rows)
    point(2)
    PipelineModel([stage]).save(str(tmp_path / "saved"))
    monkeypatch.setitem(sys.modules, "mlflow.artifacts", None)

    for each in stage, PipelineModel.load(str(tmp_path / "saved")):
        found = each.transform(rows).orderBy("id").collect()
        close([row.y for row in found], Scale(1)(X))
        assert {row.version for row in found} == {1}


@pytest.mark.parametrize(
    ("uri", "options", "words"),
    [
        ("models:/scale@nobody", {}, "nobody"),
        ("models:/scale/Staging", {}, "no version in the stage"),
        ("models:/scale/9", {}, "MLFLOW_TRACKING_URI"),
        ("models:/scale/1", {"version": 2}, "models:/scale/1 has no version 2"),
        ("runs:/0123/model", {}, "0123"),
    ],
)
def test_a_wrong_uri_is_a_wrong_call(spark, scale, uri, options, words):
    with pytest.raises(tfscore.TfScoreError, match=words) as caught:
        tfscore.load(uri, **options)
    assert caught.value.kind == "usage"


def test_without_mlflow_the_error_says_what_to_install(rows, scale, script, tmp_path, monkeypatch):
    with monkeypatch.context() as without:
        without.setitem(sys.modules, "mlflow.artifacts", None)
        for uri in "models://scope:hunter2@databricks/churn/1", "models:/scale/2":
            with pytest.raises(tfscore.TfScoreError, match="mlflow-skinny") as caught:
                tfscore.load(uri)
            assert "hunter2" not in str(caught.value)

    script(*advice.arguments(caught, "tfscore export", DIR=tmp_path / "export"))

    close(scores(tfscore.load(tmp_path / "export"), rows), Scale(2)(X))


def test_a_pyfunc_is_refused_though_it_holds_a_saved_model(spark, mlflow, mlp, tmp_path):
    class Doubled(mlflow.pyfunc.PythonModel):
        def predict(self, context, model_input, params=None):
            return 2 * model_input

    folder = tmp_path / "wrapped"
    mlflow.pyfunc.save_model(folder, python_model=Doubled(), artifacts={"net": str(mlp)}, **QUICKLY)
    register(mlflow, "wrapped", folder.as_uri())
    with pytest.raises(tfscore.TfScoreError, match=r"^models:/wrapped/1 is .* wraps Python code"):
        tfscore.load("models:/wrapped/1")


def test_sql_takes_a_folder_with_a_saved_model_and_else_names_export(spark, mlflow, rows, tmp_path):
    mlflow.tensorflow.save_model(Scale(3), tmp_path / "module", **QUICKLY)
    mlflow.keras.save_model(registry.churn(keras), f"{tmp_path}/keras", **QUICKLY)
    rows.createOrReplaceTempView("kept_rows")

    def query(path):
        return spark.sql(f"SELECT * FROM tf_predict(TABLE(kept_rows), '{path}') ORDER BY id")

    close([row[-1] for row in query(tmp_path / "module").collect()], Scale(3)(X))
    for path in tmp_path / "keras", "models:/scale/1", "runs:/0123/model":
        with pytest.raises(Exception, match=f"tfscore export {path} --output DIR"):
            query(path)


def sql_after_the_advised_export(df, source, script, folder):
    df.createOrReplaceTempView("advised_rows")
    query = "SELECT * FROM tf_predict(TABLE(advised_rows), '{}') ORDER BY id"
    with pytest.raises(Exception, match="tfscore export") as caught:
        df.sparkSession.sql(query.format(source))
    script(*advice.arguments(caught, "tfscore export", DIR=folder))
    return [row[-1] for row in df.sparkSession.sql(query.format(folder)).collect()]


def test_sql_takes_the_advised_export_of_a_version_or_a_run(rows, scale, script, tmp_path):
    for version, uri in (1, "models:/scale/1"), (2, f"runs:/{scale[1].run_id}/model"):
        found = sql_after_the_advised_export(rows, uri, script, tmp_path / f"export-{version}")
        close(found, Scale(version)(X))


@pytest.mark.all
def test_sql_takes_the_advised_export_of_a_keras_model(spark, mlflow, script, tmp_path):
    network, folder = registry.churn(keras), f"{tmp_path}/my model"
    mlflow.keras.save_model(network, folder, **QUICKLY)
    found = sql_after_the_advised_export(registry.users(spark), folder, script, tmp_path / "export")
    close(found, registry.churn_scores(network))


def test_export_writes_a_saved_model_that_keeps_the_version(point, tmp_path, monkeypatch, spark):
    arguments = ["tfscore", "export", "models:/scale@champion", f"--output={tmp_path}/out"]
    monkeypatch.setattr(sys, "argv", arguments)
    _launcher.main()

    close(reference(tmp_path / "out", x=X)["output_0"], Scale(1)(X))
    exported, original = tfscore.load(tmp_path / "out"), tfscore.load("models:/scale/1")
    assert (exported.version, exported.fingerprint) == (1, original.fingerprint)
    with pytest.raises(tfscore.TfScoreError, match="already exists"):
        _launcher.main()


@pytest.mark.all
def test_the_script_scores_inspects_and_exports_a_keras_model(spark, churn, tmp_path):
    uri = "models:/churn@champion"
    registry.users(spark).coalesce(1).write.parquet(str(tmp_path / "in"))
    job = "--input", tmp_path / "in", "--output", tmp_path / "out", "--shards", 1, "--json"

    report = json.loads(commands.cli("predict", f"--model={uri}", *job).stdout)
    described = commands.cli("inspect", uri).stdout
    commands.cli("export", uri, "--output", tmp_path / "export")

    close([json.loads(line)["output_0"] for line in part_lines(tmp_path / "out")], churn)
    assert (report["model_uri"], report["model_version"]) == (uri, 1)
    assert report["model_fingerprint"] == tfscore.load(uri).fingerprint
    assert f"tfscore predict --model {uri} " in described
    close(reference(tmp_path / "export", **registry.USERS)["output_0"], churn)


@pytest.mark.all
def test_the_executors_of_a_cluster_get_an_export_that_only_the_driver_has(churn, tmp_path):
    program = """
        import json, os, shutil, sys, tfscore
        from pyspark.sql import SparkSession
        from tests.support import registry
        spark = tfscore.configure(SparkSession.builder.master(sys.argv[1])).getOrCreate()
        scored = tfscore.load("models:/churn@champion").predict(registry.users(spark))
        shutil.rmtree(os.environ["TFSCORE_CACHE_DIR"])
        print(json.dumps([row[-1] for row in scored.collect()]))
    """
    env = {"TFSCORE_CACHE_DIR": tmp_path / "cache"}
    close(commands.python(program, commands.TWO_EXECUTORS, env=env), churn)


@pytest.mark.all
def test_a_connect_client_sends_the_server_what_it_lacks(churn, point, tmp_path, monkeypatch):
    from tests.python.test_connect import client_of, frame, serve

    monkeypatch.setenv("TFSCORE_CACHE_DIR", str(tmp_path / "cache"))
    monkeypatch.setattr("tfscore._sources._PIECE_BYTES", 20_000)
    network = registry.churn(keras, seed=1)
    network.save(tmp_path / "churn.keras")
    with serve(tmp_path) as url, client_of(url) as client:
        # With a scheme, the path is the server's.
        uris = "models:/churn@champion", tmp_path / "churn.keras", f"file:{tmp_path}/churn.keras"
        models = [tfscore.load(uri, spark=client) for uri in uris]
        module = tfscore.load("models:/scale@champion", spark=client)
        shutil.rmtree(tmp_path / "cache")

        for model, expected in zip(models, [churn, *[registry.churn_scores(network)] * 2]):
            close(scores(model, registry.users(client)), expected)
        report = module.write(frame(client), tmp_path / "out")
        close(commands.python(STAGE_OVER_CONNECT, url), Scale(1)([[1.0, 2.0, 3.0, 4.0]]))
    assert (report.model_uri, report.model_version) == ("models:/scale@champion", 1)


@pytest.mark.all
def test_a_keras_model_equals_spark_udf(spark, mlflow, churn):
    uri, users = "models:/churn@champion", registry.users(spark)
    udf = mlflow.pyfunc.spark_udf(spark, uri, result_type="array<float>")
    theirs = users.withColumn("p", udf(F.struct("age", "plan"))).orderBy("id").collect()
    close(scores(tfscore.load(uri), users), [row.p for row in theirs])


@pytest.mark.all
@pytest.mark.parametrize("kind", [Scale, BareScale])
def test_a_module_equals_spark_udf(spark, mlflow, rows, kind):
    from mlflow.models import infer_signature

    module = kind(3)
    signature = infer_signature(X, module(X).numpy())
    register(mlflow, kind.__name__, log(mlflow, module, signature=signature).model_uri)
    uri = f"models:/{kind.__name__}/1"

    # A module with no signature takes only as many rows a call as it was traced with.
    udf = mlflow.pyfunc.spark_udf(spark, uri, result_type="array<float>")
    theirs = rows.coalesce(1).withColumn("p", udf("x")).orderBy("id").collect()
    close(scores(tfscore.load(uri), rows), [row.p for row in theirs])
