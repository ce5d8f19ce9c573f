"""Spark's own setting for the least number of tasks."""

import pytest

import tfscore
from tests.support import jobs
from tests.support.records import part_lines, parts


@pytest.mark.parametrize("files", [1, 10])
def test_min_partition_num_divides_a_small_input(conf, lookup, files, tmp_path):
    conf("spark.sql.files.minPartitionNum", "5")
    shards = jobs.write_shards(tmp_path / "in", files, 200 // files)

    tfscore.load(lookup).predict_files(shards, tmp_path / "out", **jobs.TEXT)

    assert [part.stat().st_size > 0 for part in parts(tmp_path / "out")] == [True] * 5
    assert sorted(part_lines(tmp_path / "out")) == sorted(jobs.lines(range(200)))
