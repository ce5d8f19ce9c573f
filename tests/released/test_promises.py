"""What a release stored still opens, and programs written against it still run."""

import json
import os
import pkgutil
import shutil
from inspect import Parameter, signature
from pathlib import Path

import numpy as np
import pytest
from pyspark.ml import PipelineModel

import tfscore
from tests.released import record
from tests.support.models import reference
from tests.support.records import part_lines

RELEASES = [file.parent for file in Path(__file__).parent.glob("*/jvm.txt")]


@pytest.fixture(params=RELEASES, ids=lambda folder: folder.name)
def release(request):
    return request.param


@pytest.fixture
def stored(spark, release, tmp_path):
    """A copy of a release's files, as if it had written them there."""
    folder = shutil.copytree(release, tmp_path / "stored")
    for file in (folder / "resume").rglob("*.json"):
        file.write_text(file.read_text().replace(record.HERE, f"file:{folder}"))
    for file in (folder / "input").iterdir():
        os.utime(file, (record.MODIFIED_SECONDS, record.MODIFIED_SECONDS))
    return folder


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


def test_every_jvm_signature_is_still_there(release):
    listed = (release / "jvm.txt").read_text().splitlines()
    assert set(listed) - set(record.jvm_signatures()) == set()


def test_every_python_call_still_binds_alike(release):
    names = {line.partition("(")[0] for line in record.python_signatures()}
    for line in (release / "python.txt").read_text().splitlines():
        name, _, parameters = line.partition("(")
        assert name in names
        if parameters:
            old = signature(eval(f"lambda {parameters[:-1]}: None")).parameters
            new = signature(pkgutil.resolve_name(name)).parameters
            kept = [
                each.replace(annotation=each.empty) for each in new.values() if each.name in old
            ]
            assert {each.name: each for each in kept} == old, name
            assert positional(new)[: len(positional(old))] == positional(old), name
            added = [each for each in new.values() if each.name not in old]
            assert all(each.default is not each.empty or "*" in str(each) for each in added), name


def positional(parameters):
    return [name for name, each in parameters.items() if each.kind < Parameter.VAR_POSITIONAL]
