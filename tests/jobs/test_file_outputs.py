"""What each output format holds, as TensorFlow, fastavro, pyarrow and Spark read it."""

import base64
import csv
import datetime
import gzip
import io
import json
import math
import zlib
from decimal import Decimal

import fastavro
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import tensorflow as tf
from pyspark.ml.linalg import Vectors

import tfscore
from tests.support.models import export
from tests.support.records import example, part_lines, parts, read_records

AWKWARD = ['say "hi"', "a,b;c", "two\nlines", "cr\rlf\r\n", " pad ", "back\\", "é😀\u2028", "null"]
MOMENT = datetime.datetime(1969, 12, 31, 23, 59, 59, 123456)
EVERY_TYPE = {
    "x": (pa.float32(), 0.5),
    "flag": (pa.bool_(), True),
    "tiny": (pa.int8(), -128),
    "small": (pa.int16(), 32767),
    "medium": (pa.int32(), -(2**31)),
    "large": (pa.int64(), 2**63 - 1),
    "wide": (pa.float64(), 0.1),
    "money": (pa.decimal128(30, 3), Decimal("-12345678901234567890.005")),
    "text": (pa.string(), "é"),
    "raw": (pa.binary(), b"\xff\x00"),
    "day": (pa.date32(), datetime.date(2000, 2, 29)),
    "instant": (pa.timestamp("us", "UTC"), MOMENT.replace(tzinfo=datetime.timezone.utc)),
    "local": (pa.timestamp("us"), MOMENT),
    "grid": (pa.list_(pa.list_(pa.int32())), [[1, None], None, []]),
    "pair": (pa.struct([("a", pa.int64()), ("b", pa.string())]), {"a": 1, "b": None}),
    "lookup": (pa.map_(pa.string(), pa.float64()), {"k": 1.5}),
}
TYPED_ROWS = [
    {**{name: value for name, (_, value) in EVERY_TYPE.items()}, "y": 0.5},
    dict.fromkeys([*EVERY_TYPE, "y"]),
]


@pytest.fixture(scope="module")
def identity(spark, tmp_path_factory):
    """A model whose `y` is its `x`, bit for bit."""
    path = tmp_path_factory.mktemp("identity") / "model"
    return tfscore.load(export(path, lambda x: {"y": tf.identity(x)}, x=tf.TensorSpec([None])))


def frame_of(spark, table):
    return spark.createDataFrame(table).coalesce(1)


@pytest.fixture(scope="module")
def typed(spark):
    columns = {name: pa.array([value, None], kind) for name, (kind, value) in EVERY_TYPE.items()}
    ddl = ", ".join(f"{name} {kind}" for name, kind in frame_of(spark, pa.table(columns)).dtypes)
    ddl = ddl.replace("local timestamp,", "local timestamp_ntz,")
    rows = [tuple(row[name] for name in EVERY_TYPE) for row in TYPED_ROWS]
    return spark.createDataFrame(rows, ddl).coalesce(1).localCheckpoint()


@pytest.fixture(scope="module")
def awkward(spark):
    table = pa.table({"text": AWKWARD, "x": np.arange(len(AWKWARD), dtype=np.float32)})
    return frame_of(spark, table)


def write(model, frame, folder, output_format, **options):
    """The only part of a job."""
    report = model.write(frame, folder / "out", output_format=output_format, **options)
    (part,) = parts(folder / "out")
    assert [name.rsplit("/", 1)[1] for name in report.files] == [part.name]
    return part


def read_avro(part):
    return list(fastavro.reader(io.BytesIO(part.read_bytes())))


def test_avro_holds_every_type(identity, typed, tmp_path):
    part = write(identity, typed, tmp_path, "avro", keep=typed.columns)
    assert part.name == "part-00000.avro"
    assert read_avro(part) == TYPED_ROWS


def test_parquet_holds_every_type(spark, identity, typed, tmp_path):
    part = write(identity, typed, tmp_path, "parquet", keep=typed.columns)
    assert pq.read_table(part).to_pylist(maps_as_pydicts="strict") == TYPED_ROWS
    assert pq.read_metadata(part).row_group(0).column(0).compression == "UNCOMPRESSED"
    back = spark.read.parquet(str(part.parent)).drop("y")
    assert (back.dtypes, back.collect()) == (typed.dtypes, typed.collect())


def test_parquet_gives_spark_its_vectors_back(spark, identity, tmp_path):
    vectors = [Vectors.dense(1, 2), Vectors.sparse(3, {1: 5.0})]
    frame = spark.createDataFrame([(1.0, vector) for vector in vectors], ["x", "v"]).coalesce(1)
    part = write(identity, frame, tmp_path, "parquet", keep=["v"])
    assert [row.v for row in spark.read.parquet(str(part)).collect()] == vectors


def test_json_holds_every_type_and_bytes_as_b64(spark, identity, typed, tmp_path):
    part = write(identity, typed, tmp_path, "json", keep=typed.columns)
    first = json.loads(part.read_text().splitlines()[0])
    assert list(first) == [*typed.columns, "y"]
    assert base64.b64decode(first["raw"]["b64"]) == b"\xff\x00"
    expected = typed.drop("raw")
    assert spark.read.json(str(part), expected.schema).collect() == expected.collect()


def test_csv_holds_every_flat_type(spark, identity, typed, tmp_path):
    flat = typed.drop("raw", "grid", "pair", "lookup")
    part = write(identity, flat, tmp_path, "csv", keep=flat.columns)
    back = spark.read.csv(str(part), flat.withColumn("y", flat.x).schema, header=True)
    assert back.drop("y").collect() == flat.collect()


def floats_in(spark, part, output_format):
    if output_format == "text":
        return [float(line) for line in part.read_text().splitlines()]
    if output_format == "avro":
        return [row["y"] for row in read_avro(part)]
    if output_format == "tfrecord":
        spec = {"y": tf.io.FixedLenFeature([], tf.float32)}
        return tf.io.parse_example(read_records(part), spec)["y"].numpy()
    rows = spark.read.load(str(part), output_format, "y float", header=True).collect()
    return [row.y for row in rows]


@pytest.mark.parametrize("output_format", ["json", "text", "csv", "avro", "parquet", "tfrecord"])
def test_floats_round_trip_with_nan_and_the_infinities(spark, identity, tmp_path, output_format):
    bits = np.random.default_rng(0).integers(0, 2**32, 500, dtype=np.uint32).view(np.float32)
    special = np.float32([math.nan, math.inf, -math.inf, -0.0, 0.1, 1e-45, 3.4028235e38])
    x = np.concatenate([special, bits[np.isfinite(bits)]])
    part = write(identity, frame_of(spark, pa.table({"x": x})), tmp_path, output_format)
    found = np.float32(floats_in(spark, part, output_format))
    assert np.isnan(found[0])
    assert found[1:].tobytes() == x[1:].tobytes()


def test_awkward_text_stays_one_csv_value(spark, identity, awkward, tmp_path):
    part = write(identity, awkward, tmp_path, "csv", keep=["text"])
    with part.open(newline="", encoding="utf-8") as file:
        assert [row["text"] for row in csv.DictReader(file)] == AWKWARD
    back = spark.read.csv(str(part), header=True, escape='"', multiLine=True)
    assert [row.text for row in back.collect()] == AWKWARD


def test_awkward_text_stays_one_line_of_text_and_of_json(identity, awkward, tmp_path):
    lines = part_lines(write(identity, awkward, tmp_path / "t", "text", keep=["text"]).parent)
    values = [line.rsplit(" ", 1)[0] for line in lines]
    assert [json.loads(value) if value[0] == '"' else value for value in values] == AWKWARD
    lines = part_lines(write(identity, awkward, tmp_path / "j", "json", keep=["text"]).parent)
    assert [json.loads(line)["text"] for line in lines] == AWKWARD


FORMULAS = ["=1+1", "+A1", "-2+3", "@SUM(A1)", "\t=1", "\r\n -A1", "\uff1d1", "+49 151", "-1e1+A1"]
INERT = ["-5", "+4915112345", "-1,234.50", "-.5", "-1.5e-3", "+3%", "-", "a=b", "'=1", "é-1"]


@pytest.mark.parametrize(("options", "mark"), [({}, "'"), ({"escapeFormulas": False}, "")])
def test_csv_escapes_formulas_and_no_number(spark, identity, tmp_path, options, mark):
    table = pa.table({"=text": FORMULAS + INERT, "x": [-2.0] * len(FORMULAS + INERT)})
    frame = frame_of(spark, table)
    part = write(identity, frame, tmp_path, "csv", keep=["=text"], output_options=options)
    with part.open(newline="", encoding="utf-8") as file:
        header, *rows = csv.reader(file)
    assert header == [f"{mark}=text", "y"]
    assert rows == [[text, "-2.0"] for text in [mark + each for each in FORMULAS] + INERT]


def test_csv_for_a_spreadsheet_takes_its_mark_and_separator(spark, identity, tmp_path):
    frame = spark.sql("select '=1+1' note, float(-2) x")
    options = {"bom": True, "sep": ";"}
    part = write(identity, frame, tmp_path, "csv", keep=["note"], output_options=options)
    assert part.read_bytes() == b'\xef\xbb\xbfnote;y\n"\'=1+1";-2.0\n'


def features_of(part):
    return [tf.train.Example.FromString(record) for record in read_records(part)]


def test_whole_decimals_are_exact_integers_in_a_record(spark, identity, tmp_path):
    ids = [4_000_000_001, -(2**63), 2**63 - 1]
    rows = [(Decimal(id), [Decimal(id)], Decimal("0.1"), 2.0**24 + 0.5, 1.0) for id in ids]
    schema = "id decimal(38,0), ids array<decimal(20,0)>, price decimal(9,2), d double, x float"
    frame = spark.createDataFrame(rows, schema).coalesce(1)
    expected = [example(id=id, ids=[id], price=0.1, d=2.0**24, y=1.0) for id in ids]
    part = write(identity, frame, tmp_path, "tfrecord", keep=["id", "ids", "price", "d"])
    assert features_of(part) == [tf.train.Example.FromString(each) for each in expected]


@pytest.mark.parametrize(
    ("value", "cure", "exact"),
    [
        ("4000000001D", "bigint", 4_000_000_001),
        ("CAST(-16777217 AS decimal(38,10))", "bigint", -16_777_217),
        (f"CAST({2**63} AS decimal(20,0))", "string", str(2**63)),
    ],
)
def test_an_id_that_a_record_would_change_is_a_bad_row(
    spark, identity, tmp_path, value, cure, exact
):
    frame = spark.sql(f"SELECT {value} id, array({value}) ids, 1F x")
    for name in ["id", "ids"]:
        with pytest.raises(
            tfscore.TfScoreError, match=f"column '{name}' holds .*cast it to {cure}"
        ):
            identity.write(frame, tmp_path / name, keep=[name], output_format="tfrecord")
    cured = frame.selectExpr(f"CAST(id AS {cure}) id", "x")
    part = write(identity, cured, tmp_path, "tfrecord", keep=["id"])
    assert features_of(part) == [tf.train.Example.FromString(example(id=exact, y=1.0))]


def parquet_texts(codec):
    def read(_, part):
        assert pq.read_metadata(part).row_group(0).column(0).compression.startswith(codec)
        return pq.read_table(part)["text"].to_pylist()

    return read


def avro_texts_in_java(spark, part):
    """Avro's own Java reader has the codecs that fastavro needs more packages for."""
    avro = spark._jvm.org.apache.avro
    file = spark._jvm.java.io.File(str(part))
    reader = avro.file.DataFileReader(file, avro.generic.GenericDatumReader())
    texts = []
    while reader.hasNext():
        texts.append(reader.next().get("text").toString())
    reader.close()
    return texts


def json_texts(decompress):
    return lambda _, part: [
        json.loads(line)["text"] for line in decompress(part.read_bytes()).splitlines()
    ]


def example_texts(_, part):
    spec = {"text": tf.io.FixedLenFeature([], tf.string)}
    texts = tf.io.parse_example(read_records(part, "GZIP"), spec)["text"].numpy()
    return [text.decode() for text in texts]


def unzstd(data):
    return pa.input_stream(pa.py_buffer(data), "zstd").read()


@pytest.mark.parametrize(
    ("output_format", "codec", "extension", "read"),
    [
        ("json", "gzip", ".json.gz", json_texts(gzip.decompress)),
        ("json", "deflate", ".json.deflate", json_texts(zlib.decompress)),
        ("json", "zstd", ".json.zst", json_texts(unzstd)),
        ("avro", "deflate", ".avro", lambda _, part: [row["text"] for row in read_avro(part)]),
        ("avro", "snappy", ".avro", avro_texts_in_java),
        ("avro", "zstd", ".avro", avro_texts_in_java),
        ("parquet", "snappy", ".snappy.parquet", parquet_texts("SNAPPY")),
        ("parquet", "gzip", ".gz.parquet", parquet_texts("GZIP")),
        ("parquet", "zstd", ".zst.parquet", parquet_texts("ZSTD")),
        ("parquet", "lz4", ".lz4.parquet", parquet_texts("LZ4")),
        ("tfrecord", "org.apache.hadoop.io.compress.GzipCodec", ".tfrecord.gz", example_texts),
    ],
)
def test_compressed_parts(
    spark, identity, awkward, tmp_path, output_format, codec, extension, read
):
    part = write(identity, awkward, tmp_path, output_format, keep=["text"], compression=codec)
    assert part.name == f"part-00000{extension}"
    assert read(spark, part) == AWKWARD


def test_a_template_names_the_parts(spark, identity, tmp_path):
    frame = spark.range(0, 4, 1, 4).selectExpr("float(id) x")
    identity.write(frame, tmp_path / "out", part_name="prediction.results-{index}-of-{count}")
    names = [part.name for part in parts(tmp_path / "out")]
    assert names == [f"prediction.results-0000{index}-of-00004" for index in range(4)]
    assert part_lines(tmp_path / "out") == [f'{{"y":{index}.0}}' for index in range(4)]


@pytest.mark.parametrize(
    ("output_format", "count"),
    [
        ("avro", lambda part: len(read_avro(part))),
        ("parquet", lambda part: pq.read_table(part).num_rows),
    ],
)
def test_a_part_without_rows_is_a_valid_file(spark, identity, tmp_path, output_format, count):
    frame = spark.range(0, 1, 1, 2).selectExpr("float(id) x")
    identity.write(frame, tmp_path / "out", output_format=output_format)
    assert sorted(count(part) for part in parts(tmp_path / "out")) == [0, 1]


def test_a_row_that_the_format_cannot_hold_fails_or_is_skipped(spark, identity, tmp_path):
    frame = spark.sql("from values (1f, array(1)), (2f, array(null)) t(x, ids)").coalesce(1)
    options = {"keep": ["ids"], "output_format": "tfrecord"}
    with pytest.raises(tfscore.TfScoreError, match=r"Row 1 .*'ids' holds a null inside an array"):
        identity.write(frame, tmp_path / "failed", **options)
    report = identity.write(frame, tmp_path / "out", on_error="skip", **options)
    assert (report.rows, report.failed_rows) == (1, 1)
    assert len(read_records(parts(tmp_path / "out")[0])) == 1


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"output_format": "tfrecord", "keep": ["day"]}, "'day' has the type date"),
        ({"keep": ["span"]}, "'span' has the type .*interval"),
        ({"output_format": "avro", "fetch": {"y:0": "y"}}, "'y:0' cannot be a name in Avro"),
        ({"output_format": "orc"}, "choices are: json, text, csv, avro, parquet, tfrecord"),
        ({"compression": "snappy"}, "choices are: none, gzip, deflate, zstd"),
        ({"part_name": "scores"}, "has no {index}"),
    ],
)
def test_what_cannot_be_written_is_refused_on_the_driver(
    spark, identity, tmp_path, options, message
):
    frame = spark.sql("select 1f x, date'2000-01-01' day, interval 1 day span")
    with pytest.raises(tfscore.TfScoreError, match=message):
        identity.write(frame, tmp_path / "out", **options)
    assert not (tmp_path / "out").exists()
