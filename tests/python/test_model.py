"""Model's calls from PySpark, against TensorFlow's Python API."""

import json
import math
import re
from pathlib import Path

import numpy as np
import pytest
import tensorflow as tf
from pyspark.sql import Row
from pyspark.sql.types import StructType

import tfscore
from tests.support import commands
from tests.support.models import export, mlp_rows, reference
from tests.support.records import example, part_lines, parts, write_records

BATCH = 4


@pytest.fixture(scope="module")
def model(spark, mlp):
    return tfscore.load(mlp)


def frame(spark, rows):
    return spark.createDataFrame(list(enumerate(rows.tolist())), "id long, x array<float>")


def test_partitions_of_0_1_b_and_b_plus_1_rows_match_tensorflow(spark, mlp, model):
    sizes = [0, 1, BATCH, BATCH + 1]
    rows = mlp_rows(sum(sizes))
    numbered = iter(enumerate(rows.tolist()))
    partitions = [[next(numbered) for _ in range(size)] for size in sizes]
    rdd = spark.sparkContext.parallelize(partitions, len(sizes)).flatMap(lambda rows: rows)

    scored = model.predict(rdd.toDF("id long, x array<float>"), batch_size=BATCH)

    found = scored.selectExpr("*", "spark_partition_id() AS part").collect()
    assert scored.columns == ["id", "x", "y"]
    assert [row.id for row in found] == list(range(len(rows)))
    assert [sum(row.part == part for row in found) for part in range(4)] == sizes
    np.testing.assert_allclose([row.y for row in found], reference(mlp, x=rows)["y"], atol=1e-5)


@pytest.mark.parametrize("form", [dict, list])
def test_fetched_columns_keep_the_order_given(spark, mlp, model, form):
    rows = mlp_rows(5)
    df = frame(spark, rows).withColumnRenamed("x", "features")

    scored = model.predict(
        df, feed=form([("x", "features")]), fetch=form([("z", "argmax(y)"), ("a", "y")])
    )

    assert scored.columns == ["id", "features", "z", "a"]
    assert [row.z for row in scored.collect()] == reference(mlp, x=rows)["y"].argmax(1).tolist()


def test_predict_starts_no_job_until_an_action(spark, model):
    failing = spark.range(1).selectExpr("cast(raise_error('ran') AS array<float>) AS x")
    assert model.predict(failing).columns == ["x", "y"]


def test_predict_files_writes_tensorflows_digits_and_reports_them(spark, mnist_job, tmp_path):
    report = tfscore.load(mnist_job.model).predict_files(
        sorted(mnist_job.shards.iterdir()),
        tmp_path / "out",
        feed={"conv2d_input": "normalize(image, 0, 255)"},
        fetch={"digit": "argmax(logits)"},
        keep="label",
        output_format="text",
        shards=np.int64(2),
    )

    assert part_lines(tmp_path / "out") == mnist_job.expected_lines()
    assert (report.rows, report.null_rows, report.failed_rows) == (1000, 0, 0)
    assert [Path(file.removeprefix("file:")) for file in report.files] == parts(tmp_path / "out")
    assert report.seconds > 0


def test_a_struct_type_and_a_boolean_option_reach_the_reader(model, tmp_path):
    write_records(tmp_path / "in", [example(id=7, x=[1.0, 2.0, 3.0, 4.0])])

    model.predict_files(
        tmp_path / "in",
        tmp_path / "out",
        schema=StructType.fromDDL("id double, x array<float>"),
        input_options={"split": False},
        keep=["id"],
    )

    (line,) = part_lines(tmp_path / "out")
    assert line.startswith('{"id":7.0,')


def test_write_counts_null_and_failed_rows(spark, mlp, model, tmp_path):
    good = [1.0, 2.0, 3.0, 4.0]
    df = spark.createDataFrame([(0, good), (1, None), (2, [1.0])], "id long, x array<float>")

    report = model.write(df, tmp_path / "out", keep=["id"], on_error="skip")

    first, second = map(json.loads, part_lines(tmp_path / "out"))
    assert (report.rows, report.null_rows, report.failed_rows) == (2, 1, 1)
    np.testing.assert_allclose([first["y"]], reference(mlp, x=[good])["y"], atol=1e-5)
    assert (second["id"], second.get("y")) == (1, None)


@pytest.mark.parametrize(
    "form",
    [
        lambda rows: rows,
        lambda rows: rows.tolist(),
        lambda rows: ({"x": row} for row in rows),
        lambda rows: [Row(x=row) for row in rows.tolist()],
    ],
    ids=["array", "lists", "dicts", "rows"],
)
def test_instances_in_each_form_match_tensorflow(mlp, model, form):
    rows = mlp_rows(3)
    found = [row["y"] for row in model.predict_instances(form(rows))]
    np.testing.assert_allclose(found, reference(mlp, x=rows)["y"], atol=1e-5)


def test_no_instances_give_no_rows(model):
    assert model.predict_instances([]) == []


@pytest.mark.parametrize(
    "form",
    [np.asarray, np.asfortranarray, np.ndarray.tolist, list, lambda x: x.astype(">f8")],
)
@pytest.mark.parametrize("shape", [(2, 3), (2, 250_000)])
def test_arrays_of_floats_cross_exactly(spark, tmp_path, form, shape):
    path = export(
        tmp_path / "echo", lambda x: {"y": x}, x=tf.TensorSpec([None, *shape], tf.float64)
    )
    x = np.random.default_rng(0).normal(size=shape)
    x[0, :3], x[1, -1] = [math.nan, math.inf, -0.0], -math.inf
    (row,) = tfscore.load(path).predict_instances([{"x": form(x)}])
    assert np.array(row["y"]).tobytes() == x.tobytes()


def test_a_masked_value_is_not_scored_as_what_lies_under_it(model):
    with pytest.raises(tfscore.TfScoreError, match="null"):
        model.predict_instances([np.ma.array([1.0, 2.0, 3.0, 4.0], mask=[0, 1, 0, 0])])


def test_the_key_of_packed_floats_is_refused_in_an_instance(model):
    with pytest.raises(tfscore.TfScoreError, match="reserved; rename it"):
        model.predict_instances([{"x": [1, 2, 3, 4], "tfscore.doubles": "AAAA"}])


def test_bytes_large_integers_and_nan_cross_as_themselves(spark, tmp_path):
    dtypes = {"s": tf.string, "f": tf.float64, "i": tf.int64}
    specs = {name: tf.TensorSpec([None], dtype) for name, dtype in dtypes.items()}
    path = export(tmp_path / "echo", lambda s, f, i: {"s2": s, "f2": f, "i2": i}, **specs)
    instances = [
        {"s": b"\xff\x00", "f": math.nan, "i": 2**63 - 1},
        {"s": {"b64": "AQI="}, "f": -math.inf, "i": np.int32(-5)},
        {"s": "NaN", "f": 1, "i": 0},
        {"s": "😀\u2028\ud83d", "f": 1, "i": 0},
    ]

    found = tfscore.load(path).predict_instances(
        instances, fetch={"bytes": "binary(s2)", "float": "f2", "int": "i2"}
    )

    assert repr(found) == repr(
        [
            {"bytes": b"\xff\x00", "float": math.nan, "int": 2**63 - 1},
            {"bytes": b"\x01\x02", "float": -math.inf, "int": -5},
            {"bytes": b"NaN", "float": 1.0, "int": 0},
            {"bytes": "😀\u2028\ufffd".encode(), "float": 1.0, "int": 0},
        ]
    )


def test_a_model_shows_its_inputs_and_outputs_as_text_and_as_html(model):
    assert re.search(r"\bx\b.*float.*4", str(model))
    assert re.search(r"\by\b.*float.*2", str(model))
    cells = re.findall("<td>(.*?)</td>", model._repr_html_())
    assert cells[:2] + cells[3:5] == ["input", "x", "[?, 4]", "array&lt;float&gt;"]
    assert cells[5:7] == ["output", "y"]


def test_importing_tfscore_imports_neither_tensorflow_nor_pyspark():
    program = """
        import json, sys, tfscore
        print(json.dumps([name for name in ("tensorflow", "pyspark") if name in sys.modules]))
    """
    assert commands.python(program) == []
