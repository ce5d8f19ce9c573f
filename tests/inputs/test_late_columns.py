"""A column that the inferred schema lacks fails a job with a star, and no other job."""

import json

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import tensorflow as tf
from tensorflow_serving.apis import predict_pb2

import tfscore
from tests.support import commands
from tests.support.models import export
from tests.support.records import example, feature, part_lines, write_records
from tests.support.scoring import column, identity, job_fails, refused

RECORDS = [example(price=10.0)] * 3 + [example(price=10.0, discount=4.0)] * 2
SAMPLE = {"sampleRecords": 3}
SCHEMA = "price float, discount float"
STAR = {"feed": {"examples": "example(*)"}}
NAMED = {"feed": {"examples": "example(price)"}}
LOST = ("offset", "late.tfrecord", "the feature 'discount' (float)", "Give a schema")


def net(examples):
    spec = {name: tf.io.FixedLenFeature([], tf.float32, 0.0) for name in ["price", "discount"]}
    features = tf.io.parse_example(examples, spec)
    return {"y": features["price"] - features["discount"]}


@pytest.fixture(scope="module")
def expected():
    return net(RECORDS)["y"].numpy().tolist()


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    folder = tmp_path_factory.mktemp("net") / "model"
    return str(export(folder, net, examples=tf.TensorSpec([None], tf.string)))


@pytest.fixture(scope="module")
def model(spark, saved):
    return tfscore.load(saved)


@pytest.fixture
def path(tmp_path):
    return write_records(tmp_path / "late.tfrecord", RECORDS)


@pytest.fixture
def sampled(spark, path):
    return spark.read.load(str(path), "tfrecord", **SAMPLE)


def written(folder, name="y"):
    return [json.loads(line)[name] for line in part_lines(folder)]


@pytest.mark.parametrize("star", [{"keep": ["*"]}, STAR], ids=["keep", "feed"])
def test_a_file_job_names_the_feature_even_if_it_skips_bad_rows(model, path, tmp_path, star):
    with refused(*LOST):
        model.predict_files(path, tmp_path / "out", input_options=SAMPLE, on_error="skip", **star)
    assert not (tmp_path / "out" / "_SUCCESS").exists()


@pytest.mark.parametrize(
    "cure",
    [{"schema": SCHEMA, "input_options": SAMPLE}, {"input_options": {"sampleRecords": 4}}],
    ids=["schema", "sample"],
)
def test_a_schema_or_a_larger_sample_is_the_cure(model, path, tmp_path, expected, cure):
    model.predict_files(path, tmp_path / "out", keep=["*"], **STAR, **cure)
    assert written(tmp_path / "out") == expected
    assert written(tmp_path / "out", "discount") == [None, None, None, 4, 4]


def test_a_file_job_that_chooses_its_columns_goes_on(model, path, tmp_path, expected):
    model.predict_files(path, tmp_path / "named", keep=["price"], input_options=SAMPLE)
    assert written(tmp_path / "named") == expected
    model.predict_files(path, tmp_path / "given", keep=["*"], schema="price float", **STAR)
    assert written(tmp_path / "given") == [10] * 5


def test_a_feature_with_no_list_set_is_no_loss(model, tmp_path):
    path = write_records(tmp_path / "in", [*RECORDS[:3], example(price=1.0, discount=[])])
    assert model.predict_files(path, tmp_path / "out", input_options=SAMPLE, **STAR).rows == 4


def test_a_late_feature_list_is_named_after_a_sample_with_no_feature(model, tmp_path):
    late = tf.train.SequenceExample()
    late.feature_lists.feature_list["steps"].feature.append(feature(1))
    path = write_records(tmp_path / "in", [example()] * 3 + [late.SerializeToString()])
    with refused("the feature 'steps' (array<array<bigint>>)"):
        model.predict_files(
            path, tmp_path / "out", input_format="tfrecord", input_options=SAMPLE, keep=["*"]
        )


def test_a_late_input_of_a_request_is_named(spark, tmp_path):
    def request(*names):
        inputs = dict.fromkeys(names, tf.make_tensor_proto([1.0]))
        return predict_pb2.PredictRequest(inputs=inputs).SerializeToString()

    path = write_records(tmp_path / "in", [request("x")] * 3 + [request("x", "age")])
    model, reading = identity(tmp_path, [None]), {"recordType": "PredictRequest", **SAMPLE}
    with refused("the input 'age' (float)"):
        model.predict_files(path, tmp_path / "all", input_options=reading, keep=["*"])
    assert model.predict_files(path, tmp_path / "x", input_options=reading, keep=["x"]).rows == 4


@pytest.mark.all
def test_a_hint_leaves_the_schema_a_sample(saved, path, tmp_path):
    done = commands.cli(
        *("predict", "--model", saved, "--input", path, "--output", tmp_path / "out"),
        *("--keep", "*", "--schema-hint", "price double", "--input-options", "sampleRecords=3"),
        status=None,
    )
    assert "the feature 'discount'" in done.stderr


def test_predict_names_the_feature(model, sampled, route):
    with job_fails(*LOST):
        model.predict(sampled.where("price > 0").repartition(2), **STAR).collect()
    with job_fails(*LOST):
        model.predict(sampled.withColumnRenamed("price", "cost"), **STAR).collect()


def test_write_names_the_feature_though_the_rows_are_cached(model, sampled, tmp_path):
    assert sampled.cache().count() == 5
    try:
        with refused(*LOST):
            model.write(sampled, tmp_path / "out", keep=["*"], **NAMED)
    finally:
        sampled.unpersist()


def test_sql_names_the_feature(spark, saved, sampled):
    query = "FROM tf_predict(TABLE({rows}), {path}, feed => map('examples', 'example(*)'))"
    with job_fails(*LOST):
        spark.sql(query, rows=sampled, path=saved).collect()


def test_a_dataframe_job_that_chooses_its_columns_goes_on(spark, model, path, sampled, expected):
    # A job with a star leaves the DataFrame as it was for the others.
    model.predict(sampled, **STAR)
    assert column(model.predict(sampled, **NAMED)) == [10] * 5
    for schema, scores in [("price float", [10] * 5), (SCHEMA, expected)]:
        given = spark.read.load(str(path), "tfrecord", schema, **SAMPLE)
        assert column(model.predict(given, **STAR)) == scores


def test_a_star_over_a_selection_means_the_selection(spark, model, tmp_path):
    records = [example(id=1, price=10.0)] * 3 + [example(id=2, price=10.0, discount=4.0)]
    rows = spark.read.load(str(write_records(tmp_path / "in", records)), "tfrecord", **SAMPLE)
    assert column(model.predict(rows.select("price"), **STAR)) == [10] * 4


@pytest.mark.parametrize(
    ("usual", "late", "options", "name"),
    [
        ({}, {"discount": 4.0}, STAR, "discount"),
        ({"tags": [{"a": 1}]}, {"tags": [{"a": 1, "b": 2}]}, {"keep": ["*"], **NAMED}, "tags.b"),
    ],
    ids=["column", "field"],
)
def test_a_star_notices_what_a_late_parquet_file_adds(model, tmp_path, usual, late, options, name):
    (tmp_path / "in").mkdir()
    # Of 17 footers, the last but one is not sampled.
    for index in range(17):
        table = pa.Table.from_pylist([{"price": 10.0, **(late if index == 15 else usual)}])
        pq.write_table(table, tmp_path / "in" / f"{index:02}.parquet")
    with refused(f"15.parquet has a column '{name}'", "Give a schema"):
        model.predict_files(tmp_path / "in", tmp_path / "out", **options)


def test_a_star_feed_notices_a_late_csv_column(model, tmp_path):
    (tmp_path / "in").mkdir()
    (tmp_path / "in" / "a.csv").write_text("id,price\n1,10.5\n")
    (tmp_path / "in" / "b.csv").write_text("id,price,discount\n2,10.5,4.5\n")
    with refused("b.csv has a column 'discount'"):
        model.predict_files(tmp_path / "in", tmp_path / "out", **STAR)


def test_json_is_inferred_from_every_row(model, tmp_path):
    rows = ['{"price": 10.0}'] * 25_000 + ['{"price": 10.0, "discount": 4.0}']
    (tmp_path / "in.json").write_text("\n".join(rows))
    model.predict_files(tmp_path / "in.json", tmp_path / "out", keep=["*"], **STAR)
    assert json.loads(part_lines(tmp_path / "out")[-1]) == {"discount": 4, "price": 10, "y": 6}
