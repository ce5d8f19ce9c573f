"""Mistakes raise TfScoreError, with the cause and without Py4J's noise."""

import pickle
import shutil
import traceback

import numpy as np
import pandas as pd
import pytest

import tfscore
from tests.support.models import mlp_rows, reference
from tests.support.records import example, write_records
from tfscore import _load


@pytest.fixture(scope="module")
def model(spark, mlp):
    return tfscore.load(mlp)


@pytest.fixture(scope="module")
def df(spark):
    return spark.sql("SELECT array(1f, 2f, 3f, 4f) AS features")


def refusal(call, *arguments, **options):
    with pytest.raises(tfscore.TfScoreError) as caught:
        call(*arguments, **options)
    shown = "".join(traceback.format_exception(caught.value))
    assert "py4j" not in shown.lower()
    assert "\tat " not in shown
    return caught.value


def test_a_missing_model_is_named(spark, tmp_path):
    assert str(tmp_path / "absent") in str(refusal(tfscore.load, tmp_path / "absent"))


def test_an_unknown_signature_lists_the_choices(spark, mlp):
    assert "serving_default" in str(refusal(tfscore.load, mlp, signature="serving"))


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"feed": {"x": "featurs"}}, ["featurs", "features"]),
        ({"feed": {"x": "features"}, "fetch": {"out": "yy"}}, ["yy", "y"]),
        ({"feed": {"x": "features"}, "on_error": "skipp"}, ["skipp", "keep"]),
        ({"feed": {"x": "features"}, "batch_size": 0}, ["batch_size"]),
        ({"feed": "x=features"}, ["feed is 'x=features'", "dict"]),
        ({"fetch": ["ab"]}, ["fetch is ['ab']", "dict"]),
        ({"batch_size": 2.5}, ["batch_size is 2.5", "whole number"]),
    ],
)
def test_a_wrong_option_is_refused_by_predict_itself(model, df, options, words):
    error = refusal(model.predict, df, **options)
    assert error.kind == "usage"
    assert [word for word in words if word not in str(error)] == []


def test_a_pandas_frame_is_refused_with_the_cure(model):
    assert "createDataFrame" in str(refusal(model.predict, pd.DataFrame({"x": [1]})))


@pytest.mark.parametrize("instances", [{"x": [1, 2, 3, 4]}, "text", 3, [object()]])
def test_instances_that_are_not_rows_are_refused(model, instances):
    assert "expected" in str(refusal(model.predict_instances, instances))


def test_no_matching_file_and_an_existing_output_are_refused(model, df, tmp_path):
    assert "none-*" in str(refusal(model.predict_files, tmp_path / "none-*", tmp_path / "out"))
    (tmp_path / "old").write_text("kept")
    assert "overwrite" in str(refusal(model.write, df, tmp_path, feed={"x": "features"}))


def test_a_failure_in_a_task_names_the_file_and_leaves_no_output(model, tmp_path):
    write_records(tmp_path / "in", [example(x=[1.0] * 4), example(x=[1.0] * 3)])

    error = refusal(model.predict_files, tmp_path / "in", tmp_path / "out")

    assert error.kind == "row"
    assert str(tmp_path / "in") in str(error)
    assert list(tmp_path.glob("out/*")) == []


def test_an_error_survives_pickling():
    error = pickle.loads(pickle.dumps(tfscore.TfScoreError("cut short", "damaged")))
    assert (str(error), error.kind) == ("cut short", "damaged")


class TestVolumes:
    """This JVM has no `dbfs:` file system, so it is refused a volume that Python can read."""

    @pytest.fixture
    def volume(self, spark, mlp, tmp_path, monkeypatch):
        monkeypatch.setattr(_load, "_VOLUMES", tmp_path / "Volumes")
        return shutil.copytree(mlp, tmp_path / "Volumes" / "model")

    def test_a_model_that_the_jvm_is_refused_is_staged_from_python(self, mlp, volume):
        model = tfscore.load(f"dbfs:{volume}")
        shutil.rmtree(volume)
        found = [row["y"] for row in model.predict_instances(mlp_rows(2))]
        np.testing.assert_allclose(found, reference(mlp, x=mlp_rows(2))["y"], atol=1e-5)

    def test_a_mistake_about_a_staged_model_names_the_original(self, volume):
        message = str(refusal(tfscore.load, f"dbfs:{volume}", signature="other"))
        assert "serving_default" in message
        assert f"dbfs:{volume}" in message

    def test_a_path_outside_the_volumes_is_not_staged(self, mlp, volume):
        assert "dbfs" in str(refusal(tfscore.load, f"dbfs:{mlp}"))
