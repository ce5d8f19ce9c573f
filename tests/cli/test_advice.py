"""The commands that errors advise, in the tests' own Spark."""

import json
import shutil

import pytest
import tensorflow as tf

import tfscore
from tests.support import advice
from tests.support.jobs import TEXT, lines, write_shards
from tests.support.models import mlp_rows, reference
from tests.support.records import part_lines
from tests.support.scoring import assert_rows_equal, refused


@pytest.fixture
def printed(spark, script):
    """Runs the script, and gives what it prints."""

    def run(*arguments):
        jvm = spark._jvm
        console = getattr(getattr(jvm.scala, "Console$"), "MODULE$")
        output, before = jvm.java.io.ByteArrayOutputStream(), console.out()
        console.setOutDirect(jvm.java.io.PrintStream(output, True))
        try:
            script(*arguments)
        finally:
            console.setOutDirect(before)
        return output.toString()

    return run


@pytest.mark.parametrize(("name", "operand"), [("compile", "MODEL"), ("export", "SOURCE")])
def test_a_command_with_no_model_shows_how_to_name_one(script, mlp, tmp_path, name, operand):
    with refused("Name one model") as caught:
        script(name)
    words = advice.arguments(caught, f"tfscore {name}", **{operand: mlp}, DIR=tmp_path / "out")
    script(*(word for word in words if not word.startswith("[FLAG]")))
    x = mlp_rows(3)
    assert_rows_equal(tfscore.load(tmp_path / "out"), {"x": x}, reference(mlp, x=x))


def test_inspect_with_no_path_shows_how_to_name_one(printed, mlp):
    with refused("Name a model") as caught:
        printed("inspect")
    assert "serving_default" in printed(*advice.arguments(caught, "tfscore inspect", PATH=mlp))


def test_doctor_leaves_a_models_files_to_inspect(printed, mlp, tmp_path):
    with refused("--model takes grpc") as caught:
        printed("doctor", "--model", shutil.copytree(mlp, tmp_path / "Ann's model"))
    assert "serving_default" in printed(*advice.arguments(caught, "tfscore inspect"))


def test_inspect_tells_the_type_of_records_that_were_taken_for_another(printed, lookup, tmp_path):
    model, shards = tfscore.load(lookup), write_shards(tmp_path / "in", 1)

    def score(kind):
        model.predict_files(shards, tmp_path / "out", input_options={"recordType": kind}, **TEXT)

    with refused("is a valid PredictionLog") as caught:
        score("PredictionLog")
    found = json.loads(printed(*advice.arguments(caught, "tfscore inspect"), shards, "--json"))
    score(found["recordType"])
    assert part_lines(tmp_path / "out") == lines(range(50))


def test_inspect_lists_the_signature_that_is_row_wise(printed, tmp_path):
    module = tf.Module()
    module.count = tf.Variable(3.0)
    signatures = {
        "serving_default": tf.function(lambda: {"y": module.count + 0}, input_signature=[]),
        "scale": tf.function(
            lambda x: {"y": x * module.count}, input_signature=[tf.TensorSpec([None], name="x")]
        ),
    }
    tf.saved_model.save(module, str(tmp_path), signatures)
    with refused("no row-wise model") as caught:
        tfscore.load(tmp_path).predict_instances([{"x": 2}])
    assert "scale" in printed(*advice.arguments(caught, "tfscore inspect"), tmp_path)
    assert tfscore.load(tmp_path, signature="scale").predict_instances([{"x": 2}]) == [{"y": 6}]
