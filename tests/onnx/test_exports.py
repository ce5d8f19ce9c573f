"""Stock exports from five libraries, against each library's own predictions."""

import shutil

import pytest

import tfscore
from tests.onnx.cases import NAMES, STORED, Case
from tests.support import commands, packages
from tests.support.registry import QUICKLY, register
from tests.support.scoring import Reason, frame, outcomes
from tfscore.ml import TfScoreModel

pytestmark = pytest.mark.usefixtures("spark")


@pytest.fixture(scope="module")
def fresh(tmp_path_factory):
    folder = tmp_path_factory.mktemp("exports")
    packages.run_reference("-m", "tests.onnx.record", folder)
    return folder


def from_python(spark, case):
    return tfscore.load(case.path).predict(case.frame(spark), fetch=case.fetch).collect()


def from_sql(spark, case):
    case.frame(spark).createOrReplaceTempView("onnx_rows")
    fetch = ", ".join(f"'{name}', '{spec}'" for name, spec in case.fetch.items())
    query = f"SELECT * FROM tf_predict(TABLE(onnx_rows), '{case.path}', fetch => map({fetch}))"
    return spark.sql(query).collect()


def from_command(spark, case, folder, run):
    case.frame(spark).write.parquet(str(folder / "in"))
    run(
        *("predict", "--model", case.path, "--input", folder / "in", "--output", folder / "out"),
        *("--output-format=parquet", "--shards=1"),
        *(f"--fetch={name}={spec}" for name, spec in case.fetch.items()),
    )
    return spark.read.parquet(str(folder / "out")).collect()


@pytest.mark.parametrize("name", NAMES)
def test_a_stored_export_equals_its_library(spark, name):
    case = Case.read(name)
    case.check(from_python(spark, case))


@pytest.mark.parametrize("name", ["sklearn_pipeline", "torch_external_data"])
def test_sql_and_the_command_line_give_the_same(spark, script, tmp_path, name):
    case = Case.read(name)
    case.check(from_sql(spark, case))
    case.check(from_command(spark, case, tmp_path, script))


@pytest.mark.all
@pytest.mark.parametrize("name", NAMES)
def test_a_fresh_export_equals_its_library_by_every_route(spark, fresh, tmp_path, name):
    case = Case.read(name, fresh)
    case.check(from_python(spark, case))
    case.check(from_sql(spark, case))
    case.check(from_command(spark, case, tmp_path, commands.cli))


def test_outputs_keep_their_names_and_a_zipmap_is_an_array(spark):
    case = Case.read("sklearn_string_labels")
    scored = tfscore.load(case.path).predict(case.frame(spark))
    assert dict(scored.dtypes[1:]) == {
        "output_label": "string",
        "output_probability": "array<float>",
    }


@pytest.mark.all
def test_inspect_shows_the_inputs_and_the_outputs():
    shown = commands.cli("inspect", STORED / "sklearn_pipeline" / "model.onnx").stdout
    for word in "ONNX", "age", "visits", "plan", "string", "output_label", "output_probability":
        assert word in shown


@pytest.mark.parametrize("name", ["torch_script", "torch_script_batch_of_1", "sklearn_tfidf"])
@pytest.mark.parametrize("batch_size", [1, 3])
def test_the_size_of_a_call_changes_nothing(spark, name, batch_size):
    case = Case.read(name)
    model = tfscore.load(case.path)
    case.check(model.predict(case.frame(spark), fetch=case.fetch, batch_size=batch_size).collect())


def test_a_row_that_the_model_rejects_fails_alone(spark):
    case = Case.read("torch_uneven_lengths")
    ids, states = case.inputs["ids"], case.results["state"]
    df = frame(spark, case.schema, [ids[0], [1, 99, 1], ids[3]])
    first, bad, last = outcomes(tfscore.load(case.path), df, "state")
    assert bad == Reason("99")
    assert [*first, *last] == pytest.approx([*states[0], *states[3]], abs=1e-5)


def test_a_saved_stage_holds_its_external_data(spark, tmp_path):
    case = Case.read("torch_external_data")
    folder = shutil.copytree(case.path.parent, tmp_path / "model")
    TfScoreModel(modelPath=folder / "model.onnx", fetch=case.fetch).save(str(tmp_path / "stage"))
    shutil.rmtree(folder)
    case.check(TfScoreModel.load(str(tmp_path / "stage")).transform(case.frame(spark)).collect())


def test_the_fingerprint_follows_the_external_data(tmp_path):
    folder = shutil.copytree(STORED / "torch_external_data", tmp_path / "model")
    before, data = tfscore.load(folder / "model.onnx").fingerprint, folder / "model.onnx.data"
    assert before == tfscore.load(STORED / "torch_external_data" / "model.onnx").fingerprint
    data.write_bytes(data.read_bytes()[::-1])
    assert tfscore.load(folder / "model.onnx").fingerprint != before


def test_mlflows_flavour_loads_by_uri_and_exports(spark, mlflow, script, tmp_path):
    """The file that `mlflow.onnx.save_model` writes, since that needs the package `onnx`."""
    case = Case.read("torch_external_data")
    folder = shutil.copytree(case.path.parent, tmp_path / "logged")
    flavors = {
        "onnx": {"data": "model.onnx", "onnx_version": "1.24.0"},
        "python_function": {"data": "model.onnx", "loader_module": "mlflow.onnx"},
    }
    (folder / "MLmodel").write_text(mlflow.models.Model(flavors=flavors).to_yaml())
    version = register(mlflow, "convolution", folder.as_uri(), "champion")
    script("export", "models:/convolution@champion", "--output", tmp_path / "export")
    for path in "models:/convolution@champion", tmp_path / "export":
        model = tfscore.load(path)
        assert model.version == version
        case.check(model.predict(case.frame(spark), fetch=case.fetch).collect())


@pytest.mark.all
@pytest.mark.parametrize("name", ["sklearn_forest", "torch_external_data"])
def test_what_mlflow_logs_loads_from_its_run(spark, mlflow, name):
    import onnx

    case = Case.read(name)
    with mlflow.start_run() as run:
        mlflow.onnx.log_model(onnx.load(case.path), name="model", **QUICKLY)
    model = tfscore.load(f"runs:/{run.info.run_id}/model")
    case.check(model.predict(case.frame(spark), fetch=case.fetch).collect())


ON_EXECUTORS = """
    import json, shutil, sys
    from pyspark.sql import SparkSession
    import tfscore
    from tests.onnx.cases import Case
    from tests.support.hub import TEXTS, TOKENIZE

    master, export, encoder = sys.argv[1:]
    spark = tfscore.configure(SparkSession.builder.master(master)).getOrCreate()
    case, texts = Case.read("torch_external_data"), [[text] for text in TEXTS]
    texts = spark.createDataFrame(texts, "text string")
    frames = [
        tfscore.load(f"{export}/model.onnx").predict(case.frame(spark), fetch=case.fetch),
        tfscore.load(encoder).predict(texts, feed=TOKENIZE),
    ]
    # From here on, the executors have only what Spark sends them.
    shutil.rmtree(export)
    shutil.rmtree(encoder)
    print(json.dumps([[row.asDict() for row in each.collect()] for each in frames]))
"""


@pytest.mark.all
def test_executors_are_sent_external_data_and_a_hub_folders_modules(tmp_path):
    from tests.support import hub

    case = Case.read("torch_external_data")
    export = shutil.copytree(case.path.parent, tmp_path / "export")
    encoder = hub.assemble("bert-mean-dense", tmp_path / "encoder")
    scores, vectors = commands.python(ON_EXECUTORS, commands.TWO_EXECUTORS, export, encoder)
    case.check(scores)
    hub.assert_equal(vectors, hub.expected("bert-mean-dense"))
