"""Spark's own settings, applied to `format("tfrecord")`."""

import pytest

from tests.support.records import example, write_records


@pytest.fixture
def folder(tmp_path):
    for day in range(2):
        rows = [example(id=10 * day + i, x=[0.5] * i, name=f"n{i}") for i in range(1, 4)]
        write_records(tmp_path / f"day={day}" / "part-0", rows)
    return tmp_path


@pytest.mark.parametrize("columnar", [True, False])
def test_rows_and_columnar_batches_hold_the_same(spark, folder, conf, columnar):
    conf("spark.sql.codegen.wholeStage", str(columnar).lower())
    df = spark.read.format("tfrecord").load(str(folder)).select("id", "x", "name", "day")
    expected = [(10 * d + i, [0.5] * i, f"n{i}", d) for d in range(2) for i in range(1, 4)]
    assert sorted(map(tuple, df.collect())) == expected
    assert ("ColumnarToRow" in df._jdf.queryExecution().executedPlan().toString()) == columnar


def test_a_cut_file_fails_or_under_ignore_corrupt_files_gives_its_whole_records(
    spark, folder, conf
):
    cut = folder / "day=0" / "part-0"
    cut.write_bytes(cut.read_bytes()[:-5])
    df = spark.read.format("tfrecord").load(str(folder))
    with pytest.raises(Exception, match="is damaged at offset"):
        df.collect()
    conf("spark.sql.files.ignoreCorruptFiles", "true")
    assert sorted(row.id for row in df.select("id").collect()) == [1, 2, 11, 12, 13]


def test_a_file_that_has_gone_fails_unless_ignore_missing_files_is_set(spark, folder, conf):
    df = spark.read.format("tfrecord").load(str(folder))
    (folder / "day=0" / "part-0").unlink()
    conf("spark.sql.files.ignoreCorruptFiles", "true")
    with pytest.raises(Exception, match="FILE_NOT_EXIST"):
        df.collect()
    conf("spark.sql.files.ignoreMissingFiles", "true")
    assert sorted(row.id for row in df.select("id").collect()) == [11, 12, 13]


def test_ignore_corrupt_files_does_not_hide_a_row_that_misfits_the_schema(spark, folder, conf):
    conf("spark.sql.files.ignoreCorruptFiles", "true")
    with pytest.raises(Exception, match="is read as boolean"):
        spark.read.format("tfrecord").schema("id boolean").load(str(folder)).collect()


def test_a_task_holds_nothing_of_the_files_that_it_has_read(spark, tmp_path):
    """Their batches together would not fit in the heap."""
    size, files = 16 << 20, 150
    first = write_records(tmp_path / "part-0", [example(x=b"x" * size)])
    for index in range(1, files):
        (tmp_path / f"part-{index}").hardlink_to(first)
    df = spark.read.format("tfrecord").schema("x binary").load(str(tmp_path)).coalesce(1)

    assert df.selectExpr("sum(length(x))").first()[0] == size * files
