"""Parquet files that are sound are read as their writers meant them, or refused in every mode."""

import datetime
import struct

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import tfscore
from tests.support import commands
from tests.support.jobs import TEXT, lines
from tests.support.records import example, part_lines, write_records
from tfscore import _jars

TABLE = pa.table({"id": [1, 2, 3], "x": [1, 2, 3]})
REBASE = [f"spark.sql.parquet.{kind}RebaseModeIn" for kind in ["datetime", "int96"]]
DAYS = ["0001-01-01", "0100-03-01", "1000-02-28", "1500-01-01", "1582-10-04", "1582-10-15"]


@pytest.fixture(scope="module")
def model(spark, lookup):
    return tfscore.load(lookup)


@pytest.fixture
def folder(tmp_path):
    (tmp_path / "in").mkdir()
    return tmp_path / "in"


def refusal(model, folder, **options):
    """What a job says that would skip any damage. Another file has rows to score."""
    pq.write_table(TABLE, folder / "sound.parquet")
    with pytest.raises(tfscore.TfScoreError) as caught:
        model.predict_files(
            folder, folder.parent / "refused", input_format="parquet", on_error="skip", **options
        )
    assert caught.value.kind in {"usage", "limit"}
    return str(caught.value)


def with_footer(path, change):
    content = path.read_bytes()
    start = len(content) - 8 - struct.unpack("<i", content[-8:-4])[0]
    footer = change(content[start:-8])
    assert footer != content[start:-8]
    path.write_bytes(content[:start] + footer + struct.pack("<i", len(footer)) + b"PAR1")


def test_every_codec_that_pyarrow_writes_is_read(model, folder, tmp_path):
    codecs = ["none", "snappy", "gzip", "brotli", "lz4", "zstd"]
    for codec in codecs:
        for pages in ["1.0", "2.0"]:
            path = folder / f"{codec}-{pages}.parquet"
            pq.write_table(TABLE, path, compression=codec, data_page_version=pages)
    model.predict_files(folder, tmp_path / "out", **TEXT)
    assert part_lines(tmp_path / "out") == lines([1, 2, 3]) * 12


def test_the_types_that_pandas_gives_each_file_are_merged(model, folder, tmp_path):
    frames = [
        {"id": [], "x": [], "more": []},
        {"id": ["1"], "x": [1], "more": [{"a": 1, "b": None}]},
        {"id": ["2", "3"], "x": [2.0, 3.0], "more": [{"a": None, "b": "c"}] * 2},
    ]
    for index, columns in enumerate(frames):
        pd.DataFrame(columns).to_parquet(folder / f"{index}.parquet")
    model.predict_files(folder, tmp_path / "out", **TEXT)
    assert part_lines(tmp_path / "out") == lines([1, 2, 3])
    model.predict_files(folder, tmp_path / "kept", keep=["more"], output_format="parquet")
    kept = pq.read_table(tmp_path / "kept")["more"].to_pylist()
    assert kept == [frames[1]["more"][0], *frames[2]["more"]]
    pd.DataFrame({"x": [2**53 + 1]}).to_parquet(folder / "3.parquet")
    assert f"a double cannot hold {2**53 + 1}" in refusal(model, folder)


@pytest.mark.all
def test_lzo_is_read_as_spark_writes_it(model, folder, tmp_path):
    # Parquet asks for the class of hadoop-lzo; Spark ships another library for the same format.
    (tmp_path / "LzoCodec.java").write_text(
        "package com.hadoop.compression.lzo;"
        "public class LzoCodec extends io.airlift.compress.lzo.LzoCodec {}"
    )
    jars = _jars.spark_home() / "jars" / "*"
    commands.run("javac", "-proc:none", "-cp", jars, "-d", tmp_path, tmp_path / "LzoCodec.java")
    program = """
        import sys
        from pyspark.sql import SparkSession
        builder = SparkSession.builder.config("spark.driver.extraClassPath", sys.argv[1])
        spark = builder.getOrCreate()
        rows = spark.range(0, 9000, 1, 1).selectExpr("id", "id x", "array_repeat(id % 7, 9) list")
        for version in ["v1", "v2"]:
            writer = rows.write.mode("append").option("parquet.writer.version", version)
            writer.parquet(sys.argv[2], compression="lzo")
        print(0)
    """
    commands.python(program, tmp_path, folder)
    assert len(list(folder.glob("*.lzo.parquet"))) == 2
    model.predict_files(folder, tmp_path / "out", keep=["id", "list"], output_format="parquet")
    expected = [{"id": i, "list": [i % 7] * 9, "y": 3 * i} for i in range(9000)]
    assert pq.read_table(tmp_path / "out").to_pylist() == expected * 2


def test_a_footer_may_leave_its_total_and_a_dictionarys_offset_at_zero(model, folder, tmp_path):
    for name in ["a", "b"]:
        pq.write_table(TABLE, folder / name, use_dictionary=False, write_statistics=False)
    # In Thrift: num_rows before the list of row groups; then a field after data_page_offset.
    with_footer(folder / "a", lambda f: f.replace(b"\x16\x06\x19\x1c", b"\x16\x00\x19\x1c", 1))
    with_footer(folder / "b", lambda f: f.replace(b"\x26\x08\x49", b"\x26\x08\x26\x00\x29", 1))
    assert pq.read_metadata(folder / "a").num_rows == 0
    assert pq.read_metadata(folder / "b").row_group(0).column(0).dictionary_page_offset == 0
    model.predict_files(folder, tmp_path / "out", **TEXT)
    assert part_lines(tmp_path / "out") == lines([1, 2, 3]) * 2


@pytest.mark.parametrize("timestamps", ["INT96", "TIMESTAMP_MICROS"])
def test_sparks_legacy_calendar_is_honoured(spark, model, conf, tmp_path, timestamps):
    for setting in REBASE:
        conf(f"{setting}Write", "LEGACY")
    conf("spark.sql.parquet.outputTimestampType", timestamps)
    conf("spark.sql.session.timeZone", "UTC")
    texts = spark.createDataFrame([(day, 1) for day in DAYS], "text string, x long").coalesce(1)
    rows = texts.selectExpr("x", "array(struct(date(text) day)) days", "timestamp(text) at")
    rows.write.parquet(str(tmp_path / "utc"))
    model.predict_files(tmp_path / "utc", tmp_path / "out", keep=["days", "at"])
    assert part_lines(tmp_path / "out") == [
        f'{{"days":[{{"day":"{day}"}}],"at":"{day}T00:00:00.000000Z","y":3}}' for day in DAYS
    ]

    conf("spark.sql.session.timeZone", "America/Los_Angeles")
    spark.read.parquet(str(tmp_path / "utc")).write.parquet(str(tmp_path / "in"))
    assert "legacy calendar" in refusal(model, tmp_path / "in", keep=["at"])


def test_spark_reads_our_dates_alike_in_every_rebase_mode(spark, model, conf, folder, tmp_path):
    conf("spark.sql.session.timeZone", "UTC")
    days = [datetime.date.fromisoformat(day) for day in DAYS]
    instants = pa.array(np.array(DAYS, "datetime64[us]"), pa.timestamp("us", "UTC"))
    pq.write_table(pa.table({"day": days, "at": instants, "x": [1] * len(days)}), folder / "a")
    model.predict_files(folder, tmp_path / "out", keep=["day", "at"], output_format="parquet")
    for mode in ["LEGACY", "CORRECTED", "EXCEPTION"]:
        for setting in REBASE:
            conf(f"{setting}Read", mode)
        found = spark.read.parquet(str(tmp_path / "out")).selectExpr("string(day)", "string(at)")
        assert [tuple(row) for row in found.collect()] == [(d, f"{d} 00:00:00") for d in DAYS]


def tensors(**options):
    storage = pa.array([[1, 2, 3, 4]], pa.list_(pa.int64(), 4))
    return pa.ExtensionArray.from_storage(
        pa.fixed_shape_tensor(pa.int64(), [2, 2], **options), storage
    )


@pytest.mark.parametrize(
    ("column", "cause"),
    [
        (pa.array(pd.Series(pd.period_range("2024-03", periods=1, freq="M"))), "pandas.period"),
        (tensors(permutation=[1, 0]), "permuted axes"),
        (pa.array([5], pa.duration("s")), "Duration"),
        (pa.array([b"\xff"]).view(pa.string()), "UTF-8"),
    ],
    ids=range(4),
)
def test_a_column_that_would_be_misread_is_refused_if_used(model, folder, tmp_path, column, cause):
    pq.write_table(pa.table({"id": [1], "x": [1], "odd": column}), folder / "odd.parquet")
    message = refusal(model, folder, keep=["odd"])
    assert cause in message
    assert "odd.parquet" in message
    assert model.predict_files(folder, tmp_path / "out", **TEXT).rows == 4


def test_a_tensor_in_row_major_order_is_its_elements(model, folder, tmp_path):
    pq.write_table(pa.table({"x": [1], "t": tensors()}), folder / "a.parquet")
    model.predict_files(folder, tmp_path / "out", keep=["t"])
    assert part_lines(tmp_path / "out") == ['{"t":[1,2,3,4],"y":3}']


class Extension(pa.ExtensionType):
    """A library's own type, which its readers need not know."""

    def __init__(self, storage, name):
        super().__init__(storage, name)

    def __arrow_ext_serialize__(self):
        return b'{"Embedding":["Float32",2]}'

    @classmethod
    def __arrow_ext_deserialize__(cls, storage, _):
        return cls(storage, "unknown")


def test_an_extension_type_is_what_spark_reads(spark, model, folder, tmp_path):
    def extended(name, values, storage):
        return Extension(storage, name).wrap_array(pa.array(values, storage))

    embedding = extended("daft.super_extension", [[1.0, 2.5]], pa.list_(pa.float32(), 2))
    columns = {
        "x": extended("acme.count", [1], pa.int64()),
        "embedding": embedding,
        "inner": pa.StructArray.from_arrays([embedding], ["embedding"]),
        "blob": extended("acme.blob", [b"\x01\xff"], pa.binary()),
        "span": pa.array(pd.Series(pd.interval_range(0, 1))),
    }
    pq.write_table(pa.table(columns), folder / "a.parquet")
    model.predict_files(folder, tmp_path / "out", keep=["*"], output_format="parquet")
    expected = spark.read.parquet(str(folder)).selectExpr("*", "3 * x y")
    assert spark.read.parquet(str(tmp_path / "out")).collect() == expected.collect()


def test_sparks_intervals_are_not_read_as_numbers(spark, model, tmp_path):
    spark.sql("SELECT 1L x, INTERVAL '2' DAY span").write.parquet(str(tmp_path / "in"))
    assert "an interval" in refusal(model, tmp_path / "in", keep=["span"])


def test_a_file_of_another_format_is_not_skipped_as_damage(model, folder, tmp_path):
    (folder / "z.csv").write_text("id,x\n4,4\n")
    assert "z.csv is csv, not parquet" in refusal(model, folder)
    (folder / "z.csv").unlink()
    write_records(folder / "a.tfrecord", [example(x=1)])
    with pytest.raises(tfscore.TfScoreError, match="is parquet, not tfrecord"):
        model.predict_files(folder, tmp_path / "out", input_format="tfrecord", on_error="skip")


def test_encrypted_columns_are_not_skipped_as_damage(model, folder):
    pq.write_table(TABLE, folder / "a.parquet")
    # The field encryption_algorithm, which follows column_orders in a footer that is in the clear.
    with_footer(folder / "a.parquet", lambda footer: footer[:-1] + b"\x1c\x1c\x00\x00\x00")
    assert "encrypted" in refusal(model, folder)


def nested(depth):
    value = pa.array([1])
    for _ in range(depth):
        value = pa.StructArray.from_arrays([value], ["inner"])
    return pa.table({"id": [1], "x": [1], "deep": value})


def test_nesting_has_its_limit_and_a_deep_column_may_go_unused(model, folder, tmp_path):
    pq.write_table(nested(30), folder / "a.parquet", store_schema=False)
    model.predict_files(folder, tmp_path / "kept", keep=["deep"])
    assert part_lines(tmp_path / "kept")[0].count("inner") == 30
    pq.write_table(nested(64), folder / "a.parquet", store_schema=False)
    assert model.predict_files(folder, tmp_path / "out", **TEXT).rows == 1
    assert "'deep'" in refusal(model, folder, keep=["deep"])
    pq.write_table(nested(1000), folder / "a.parquet", store_schema=False)
    assert "is 1000, past the limit of 64" in refusal(model, folder)
