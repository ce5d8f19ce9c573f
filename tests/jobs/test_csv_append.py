"""CSV parts that join a folder are read rightly by Spark, which goes by position."""

import pytest

from tests.support.jobs import contents
from tests.support.scoring import identity, refused


@pytest.fixture(scope="module")
def append(spark, tmp_path_factory):
    model = identity(tmp_path_factory.mktemp("model"), [None])
    rows = spark.sql("SELECT 1 buyer, 100 seller, 7 agent, 2F x")

    def write(folder, keep, compression=None, **options):
        writing = {"output_format": "csv", "output_options": options, "compression": compression}
        model.write(rows, folder, keep=keep, mode="append", **writing)

    return write


def read(spark, folder, **options):
    return [row.asDict() for row in spark.read.csv(str(folder), header=True, **options).collect()]


ROW = {"buyer": "1", "seller": "100", "y": "2.0"}


@pytest.mark.parametrize("compression", [None, "gzip"])
def test_columns_take_the_order_of_the_folder(spark, append, tmp_path, compression):
    append(tmp_path, ["buyer", "seller"], compression, sep=";", bom=True)
    append(tmp_path, ["seller", "buyer"], sep=";")
    assert read(spark, tmp_path, sep=";") == [ROW, ROW]


def test_a_new_partition_takes_the_order_of_sparks_table(spark, append, tmp_path):
    old = spark.sql("SELECT 2F y, 100 seller, 1 buyer, 1 day")
    old.write.partitionBy("day").csv(str(tmp_path / "table"), header=True, compression="bzip2")
    append(tmp_path / "table" / "day=2", ["buyer", "seller"])
    found = sorted(read(spark, tmp_path / "table"), key=lambda row: row["day"])
    assert found == [{**ROW, "day": 1}, {**ROW, "day": 2}]


@pytest.mark.parametrize(
    ("old", "keep", "new", "words"),
    [
        ({}, ["buyer"], {}, "has the columns buyer, seller, y, and this job writes buyer, y"),
        ({}, ["buyer", "agent"], {}, "Change keep or fetch"),
        ({}, ["buyer", "seller", "agent"], {}, "Change keep or fetch"),
        ({}, ["buyer", "seller"], {"sep": ";"}, "header and sep"),
        ({}, ["buyer", "seller"], {"header": False}, "has a header"),
        ({"header": False}, ["buyer", "seller"], {}, "header and sep"),
        ({"header": False}, ["buyer"], {"header": False}, "has 3 columns"),
    ],
    ids=["fewer", "other", "more", "sep", "no header", "a header", "fewer with no header"],
)
def test_parts_that_differ_are_refused(append, tmp_path, old, keep, new, words):
    append(tmp_path, ["buyer", "seller"], **old)
    before = contents(tmp_path)
    with refused("part-", words):
        append(tmp_path, keep, **new)
    assert contents(tmp_path) == before
    append(tmp_path, ["buyer", "seller"], **old)
