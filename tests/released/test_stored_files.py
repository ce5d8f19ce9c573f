"""What a release stored still opens."""

import json
import shutil

import numpy as np
import pytest
from pyspark.ml import PipelineModel

import tfscore
from tests.released import record
from tests.support import lakes, releases
from tests.support.models import reference
from tests.support.records import part_lines
from tests.support.scoring import assert_rows_equal
from tfscore.ml import TfScoreModel


@pytest.fixture(params=releases.holding("resume"))
def stored(spark, request, tmp_path):
    return releases.copy(request.param, tmp_path)


def test_a_half_finished_job_is_resumed(stored):
    output = stored / "resume"
    before = {file: file.stat().st_mtime_ns for file in output.glob("part-*")}

    report = tfscore.load(stored / "model").predict_files(stored / "input", output, **record.JOB)

    assert (report.resumed_parts, report.rows, report.failed_rows) == (2, 8, 1)
    assert {file: file.stat().st_mtime_ns for file in before} == before
    ids = [0, *range(2, 9)]
    scores = reference(stored / "model", x=[[float(i), 1.0] for i in ids])["y"]
    found = [json.loads(line) for line in part_lines(output)]
    assert found == [{"id": i, "y": y} for i, y in zip(ids, scores)]
    assert len(list(output.glob("_errors/*.json"))) == 1
    assert (output / "_SUCCESS").exists()


def test_a_saved_pipeline_scores_with_its_own_copy_of_the_model(spark, stored):
    expected = reference(stored / "model", x=[[3.0, 1.0]])["y"]
    shutil.rmtree(stored / "model")
    df = spark.createDataFrame([([3.0, 1.0],), ([3.0],)], "x array<float>")

    good, bad = PipelineModel.load(str(stored / "pipeline")).transform(df).collect()

    np.testing.assert_allclose([good.score], expected)
    assert bad.score is None
    assert bad["_error"]


@pytest.mark.parametrize("release", releases.holding("compiled"))
@pytest.mark.parametrize("engine", ["auto", "tensorflow"])
def test_a_compiled_folder_gives_tensorflows_results(spark, conf, release, engine):
    folder = release / "compiled"
    if engine == "auto":
        conf("spark.tfscore.tensorflow.path", "none")
    columns, expected = json.loads(folder.with_suffix(".expected").read_text())
    assert_rows_equal(tfscore.load(folder, engine=engine), columns, expected)


@pytest.mark.parametrize("release", releases.holding("labelled"))
def test_a_saved_stage_names_classes_with_its_own_copy_of_the_labels(spark, release):
    columns, scores = json.loads((release / "compiled.expected").read_text())
    df = spark.createDataFrame(zip(*columns.values()), list(columns))
    named = TfScoreModel.load(str(release / "labelled")).transform(df).collect()
    assert [row.name for row in named] == [record.NAMES[at] for at in np.argmax(scores, 1)]


@pytest.mark.parametrize("release", releases.holding("selected"))
def test_parts_are_overwritten_only_under_the_condition_that_wrote_them(spark, release, tmp_path):
    stored = releases.copy(release, tmp_path)
    spark.sql("SELECT 2L id, array(8F, 1F) x").createOrReplaceTempView("released_events")
    lake = lakes.Lake(spark.sparkContext._gateway, spark._jsparkSession, "view", stored / "model")
    flags = f"--input-table released_events --output {stored}/selected --mode overwrite --keep id"
    lake.refuses(f"{flags} --where 'id < 5'", "was not written under this same --where")
    lake.predict(f"{flags} --where '{record.WHERE}'")
    assert [json.loads(line) for line in part_lines(stored / "selected")] == [{"id": 2, "y": 2}]


@pytest.mark.parametrize(("optimize", "engine"), [(False, "tensorflow"), (True, "auto")])
def test_a_stage_that_was_saved_with_optimize_keeps_its_engine(stored, optimize, engine):
    (metadata,) = stored.glob("pipeline/stages/*/metadata/part-*")
    saved = json.loads(metadata.read_text())
    saved["paramMap"] |= {"optimize": optimize, "engine": "auto"}
    metadata.write_text(json.dumps(saved))
    (stage,) = PipelineModel.load(str(stored / "pipeline")).stages
    assert stage.getOrDefault("engine") == engine


def test_a_record_with_options_that_are_no_longer_recorded_is_resumed(spark, lookup, tmp_path):
    (tmp_path / "rows.csv").write_text("x\n1\n")
    file = tmp_path / "out/_tfscore_resume/job.json"

    def run(**options):
        job = {"mode": "resume", "input_options": {"header": True, **options}}
        return tfscore.load(lookup).predict_files(tmp_path / "rows.csv", tmp_path / "out", **job)

    run(**{"fs.s3a.secret.key": "HIDDEN", "apiKey": "HIDDEN"})
    saved = json.loads(file.read_text())
    assert saved["options"] == {"input_options": {"header": "true"}}
    saved["options"]["optimize"] = False
    saved["options"]["input_options"]["fs.s3a.secret.key"] = "HIDDEN"
    file.write_text(json.dumps(saved))
    assert run(**{"fs.s3a.secret.key": "ROTATED"}).resumed_parts > 0
    with pytest.raises(tfscore.TfScoreError, match=r"^(?!.*HIDDEN).*input_options has changed"):
        run(nullValue="1")
