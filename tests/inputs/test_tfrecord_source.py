"""`format("tfrecord")`, read and written, against TensorFlow's reader and writer."""

import gzip
from decimal import Decimal

import numpy as np
import pytest
import tensorflow as tf
from pyspark.ml.linalg import Vectors

from tests.support.records import example, feature, parts, read_records, write_records


def load(spark, path, schema=None, **options):
    path = [str(each) for each in path] if isinstance(path, list) else str(path)
    return spark.read.load(path, format="tfrecord", schema=schema, **options)


def tuples(frame):
    return [tuple(row) for row in frame.collect()]


def ids(frame):
    return sorted(row.id for row in frame.collect())


def numbered(numbers):
    return [example(id=number) for number in numbers]


def values(message):
    kind = message.WhichOneof("kind")
    return list(getattr(message, kind).value) if kind else []


def decoded(record):
    """An Example or a SequenceExample as protobuf reads it, without its empty features."""
    message = tf.train.SequenceExample.FromString(record)
    found = {name: values(each) for name, each in message.context.feature.items()}
    for name, steps in message.feature_lists.feature_list.items():
        found[name] = [values(step) for step in steps.feature]
    return {name: found[name] for name in found if found[name]}


def as_features(row):
    """A row in the form of `decoded`."""

    def raw(value):
        if isinstance(value, list):
            return [[] if each is None else raw(each) for each in value]
        return value.encode() if isinstance(value, str) else value

    cells = {name: raw(value) for name, value in row.asDict().items() if value not in (None, [])}
    return {name: value if isinstance(value, list) else [value] for name, value in cells.items()}


@pytest.mark.all
def test_every_tfrecord_file_of_the_corpus_reads_as_in_tf_data(spark, corpus):
    manifest = [line.split("\t") for line in (corpus / "MANIFEST.tsv").read_text().splitlines()]
    groups = {}
    for repo, _, _, name, _, what, *_ in manifest:
        if what.startswith("TFRecord"):
            path = corpus / repo.replace("/", "_") / name
            record_type = "SequenceExample" if "SequenceExample" in what else "Example"
            key = (path.parent, record_type, "GZIP" if "gzip" in what else "")
            groups.setdefault(key, []).append(path)
    assert len(groups) >= 12
    for (folder, record_type, compression), files in groups.items():
        expected = [decoded(record) for path in files for record in read_records(path, compression)]
        found = [as_features(row) for row in load(spark, files, recordType=record_type).collect()]
        canonical = [
            sorted(repr(sorted(row.items())) for row in rows) for rows in (found, expected)
        ]
        assert canonical[0] == canonical[1], folder


def test_the_schema_is_sampled_across_files_whatever_their_order(spark, tmp_path):
    first = write_records(tmp_path / "a", [example(n=1, tags=["x"], name="é", raw=b"ok", p=0.5)])
    second = write_records(tmp_path / "b", [example(n=2, tags=["y", "z"], raw=b"\xff", late=7)])
    frame = load(spark, [first, second])
    assert frame.schema == load(spark, [second, first]).schema
    assert dict(frame.dtypes) == {
        "late": "bigint",
        "n": "bigint",
        "name": "string",
        "p": "float",
        "raw": "binary",
        "tags": "array<string>",
    }
    assert sorted(tuples(frame.select("n", "late", "name", "p", "raw", "tags"))) == [
        (1, None, "é", 0.5, b"ok", ["x"]),
        (2, 7, None, None, b"\xff", ["y", "z"]),
    ]


def test_a_given_schema_picks_the_types(spark, tmp_path):
    path = write_records(tmp_path / "a", [example(a=3, b=0.5, c=1.25, d="hi", e=4, unread=1)])
    frame = load(spark, path, "a int, b double, c decimal(5,2), d binary, e array<int>, f long")
    assert tuples(frame) == [(3, 0.5, Decimal("1.25"), b"hi", [4], None)]


def test_absent_kindless_and_empty_features_are_read(spark, tmp_path):
    empty = tf.train.Example()
    empty.features.feature["x"].int64_list.SetInParent()
    records = [example(x=[1, 2]), example(), example(x=[]), empty.SerializeToString()]
    path = write_records(tmp_path / "a", records)
    assert tuples(load(spark, path)) == [([1, 2],), (None,), (None,), ([],)]


def test_unpacked_lists_decode_as_packed_ones(spark, tmp_path):
    def field(number, body):
        return bytes([number << 3 | 2, len(body)]) + body

    integers = field(3, b"\x08\x01\x08\xac\x02")
    floats = field(2, b"".join(b"\x0d" + np.float32(x).tobytes() for x in (0.5, 2)))
    entries = [field(1, field(1, k) + field(2, v)) for k, v in ((b"i", integers), (b"f", floats))]
    unpacked = field(1, b"".join(entries))
    assert decoded(unpacked) == {"i": [1, 300], "f": [0.5, 2.0]}
    path = write_records(tmp_path / "a", [unpacked, example(i=[1, 300], f=[0.5, 2.0])])
    assert tuples(load(spark, path).select("i", "f")) == [([1, 300], [0.5, 2.0])] * 2


def test_a_longer_list_in_a_scalar_column_fails_only_when_it_is_read(spark, tmp_path):
    path = write_records(tmp_path / "a", [example(id=0, x=1), example(id=1, x=[1, 2])])
    frame = load(spark, path, "id long, x long")
    assert ids(frame.select("id")) == [0, 1]
    with pytest.raises(Exception, match=r"offset \d+.*'x'"):
        frame.collect()


def test_compression_is_told_from_content(spark, tmp_path):
    folder = tmp_path / "in"
    write_records(folder / "plain.gz", numbered([0]))
    write_records(folder / "gzip.tfrecord", numbered([1]), "GZIP")
    write_records(folder / "zlib", numbered([2]), "ZLIB")
    members = [write_records(tmp_path / "m", numbered([n])).read_bytes() for n in (3, 4)]
    (folder / "members").write_bytes(b"".join(gzip.compress(member) for member in members))
    assert ids(load(spark, folder)) == [0, 1, 2, 3, 4]


def test_a_plain_file_that_starts_with_gzips_magic_is_plain(spark, tmp_path):
    path = write_records(tmp_path / "a", [b"x" * 0x8B1F])
    assert path.read_bytes()[:2] == b"\x1f\x8b"
    frame = load(spark, path, recordType="ByteArray")
    assert (frame.columns, tuples(frame)) == (["byteArray"], [(b"x" * 0x8B1F,)])


def test_folders_globs_and_lists_pass_over_markers_and_empty_files(spark, tmp_path):
    files = [write_records(tmp_path / f"part-{n}", numbered([n])) for n in range(3)]
    write_records(tmp_path / "part-empty", [])
    for marker in ("_SUCCESS", "_committed_1", ".other.crc"):
        (tmp_path / marker).write_text("not records")
    assert ids(load(spark, tmp_path)) == [0, 1, 2]
    assert ids(load(spark, tmp_path / "part-[12]")) == [1, 2]
    assert ids(spark.read.format("tfrecords").load([str(files[0]), str(files[2])])) == [0, 2]
    assert ids(spark.read.format("tfscore.tfrecord").load(str(files[1]))) == [1]


@pytest.fixture
def small_splits(spark):
    spark.conf.set("spark.sql.files.maxPartitionBytes", "4096")
    yield
    spark.conf.unset("spark.sql.files.maxPartitionBytes")


@pytest.mark.usefixtures("small_splits")
def test_a_plain_file_splits_and_gives_each_record_once(spark, tmp_path):
    records = [example(id=n, pad=b"x" * (9000 if n == 50 else n % 90)) for n in range(300)]
    plain = load(spark, write_records(tmp_path / "plain", records))
    assert plain.rdd.getNumPartitions() > 4
    assert ids(plain) == list(range(300))
    assert ids(load(spark, write_records(tmp_path / "gzip", records, "GZIP"))) == list(range(300))


@pytest.mark.usefixtures("small_splits")
def test_records_that_hold_records_fail_a_split_read_and_name_the_cure(spark, tmp_path):
    inner = write_records(tmp_path / "inner", numbered(range(300))).read_bytes()
    path = write_records(tmp_path / "outer", [inner, inner])
    with pytest.raises(Exception, match="split=false"):
        load(spark, path, recordType="ByteArray").collect()
    assert tuples(load(spark, path, recordType="ByteArray", split="false")) == [(inner,)] * 2


def test_written_examples_hold_what_tensorflow_would_write(spark, tmp_path):
    schema = "i int, d double, m decimal(4,2), ok boolean, s string, b binary, xs array<float>"
    rows = [(-1, 0.1, Decimal("1.25"), True, "é", b"\xff", [0.5, 2.0]), (None,) * 7]
    spark.createDataFrame(rows, schema).coalesce(1).write.format("tfrecord").save(f"{tmp_path}/o")
    expected = example(i=-1, d=0.1, m=1.25, ok=1, s="é", b=b"\xff", xs=[0.5, 2.0])
    (part,) = parts(tmp_path / "o")
    found = [tf.train.Example.FromString(record) for record in read_records(part)]
    assert found[0] == tf.train.Example.FromString(expected)
    assert not found[1].features.feature
    assert (tmp_path / "o" / "_SUCCESS").exists()


def test_vectors_are_written_densely_for_tensorflows_own_parser(spark, tmp_path):
    rows = [(Vectors.dense(1, 2, 3), []), (Vectors.sparse(3, {1: 5.0}), [7])]
    frame = spark.createDataFrame(rows, ["v", "ids"]).coalesce(1)
    frame.write.format("tfrecord").save(f"{tmp_path}/o")
    spec = {"v": tf.io.FixedLenFeature([3], tf.float32), "ids": tf.io.RaggedFeature(tf.int64)}
    parsed = tf.io.parse_example(read_records(parts(tmp_path / "o")[0]), spec)
    assert parsed["v"].numpy().tolist() == [[1, 2, 3], [0, 5, 0]]
    assert parsed["ids"].to_list() == [[], [7]]


def test_sequence_examples_and_raw_records_round_trip(spark, tmp_path):
    frame = spark.sql("select 7L id, array(array(1L, 2L), array(3L)) steps")
    frame.write.save(f"{tmp_path}/s", "tfrecord", recordType="SequenceExample")
    expected = tf.train.SequenceExample()
    expected.context.feature["id"].CopyFrom(feature(7))
    expected.feature_lists.feature_list["steps"].feature.extend([feature([1, 2]), feature(3)])
    (record,) = read_records(parts(tmp_path / "s")[0])
    assert tf.train.SequenceExample.FromString(record) == expected
    back = load(spark, tmp_path / "s", recordType="SequenceExample")
    assert (back.dtypes, tuples(back)) == (frame.dtypes, tuples(frame))

    raw = load(spark, tmp_path / "s", recordType="ByteArray")
    raw.write.save(f"{tmp_path}/b", "tfrecord", recordType="ByteArray")
    assert read_records(parts(tmp_path / "b")[0]) == [record]


@pytest.mark.parametrize(
    ("codec", "compression", "ending"),
    [
        ("org.apache.hadoop.io.compress.GzipCodec", "GZIP", ".tfrecord.gz"),
        ("deflate", "ZLIB", ".tfrecord.deflate"),
    ],
)
def test_a_codec_is_a_hadoop_class_or_a_short_name(spark, tmp_path, codec, compression, ending):
    spark.range(0, 3, 1, 1).write.save(f"{tmp_path}/o", "tfrecord", codec=codec)
    (part,) = parts(tmp_path / "o")
    assert part.name.endswith(ending)
    assert read_records(part, compression) == numbered(range(3))


def test_the_clusters_default_compression_is_ignored(spark, tmp_path):
    setting = "mapreduce.output.fileoutputformat.compress"
    spark.conf.set(setting, "true")
    try:
        spark.range(0, 3, 1, 1).write.save(f"{tmp_path}/o", "tfrecord")
    finally:
        spark.conf.unset(setting)
    assert read_records(parts(tmp_path / "o")[0]) == numbered(range(3))


def test_partition_columns_are_folders_and_are_discovered(spark, tmp_path):
    frame = spark.range(4).selectExpr("id", "int(id % 2) odd")
    frame.coalesce(1).write.save(f"{tmp_path}/o", "tfrecord", partitionBy="odd")
    assert read_records(parts(tmp_path / "o" / "odd=1")[0]) == numbered([1, 3])
    back = load(spark, tmp_path / "o")
    assert sorted(tuples(back)) == tuples(frame)
    assert tuples(back.where("odd = 0").select("odd")) == [(0,), (0,)]


def test_every_save_mode_acts_as_in_spark(spark, tmp_path):
    def save(number, mode):
        spark.range(number, number + 1, 1, 1).write.save(f"{tmp_path}/o", "tfrecord", mode)
        return sorted(record for part in parts(tmp_path / "o") for record in read_records(part))

    assert save(1, "error") == numbered([1])
    with pytest.raises(Exception, match="already exists"):
        save(2, "error")
    assert save(3, "ignore") == numbered([1])
    assert save(4, "append") == numbered([1, 4])
    assert save(5, "overwrite") == numbered([5])


def test_a_column_that_is_no_feature_is_refused_before_an_overwrite(spark, tmp_path):
    old = write_records(tmp_path / "o" / "part-0", numbered([1]))
    with pytest.raises(Exception, match=r"day.*(date|DATE)"):
        spark.sql("select date'2000-01-01' day").write.save(
            f"{tmp_path}/o", "tfrecord", "overwrite"
        )
    assert old.exists()
