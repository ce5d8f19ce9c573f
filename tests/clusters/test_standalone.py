"""Settings that only show on a cluster whose workers do not share the driver's environment."""

import json
import sys
import sysconfig
import tarfile
import venv

import pytest

from tests.support import commands, jobs
from tests.support.records import part_lines, parts

pytestmark = pytest.mark.all


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.delenv("PYSPARK_PYTHON")
        with jobs.standalone_cluster(tmp_path_factory.mktemp("cluster")) as running:
            patch.undo()
            yield running


def test_executors_find_tensorflow_in_a_packed_environment(cluster, tmp_path):
    venv.create(tmp_path / "packed")
    (packages,) = tmp_path.glob("packed/lib/*/site-packages")
    (packages / "outside.pth").write_text(sysconfig.get_path("purelib"))
    with tarfile.open(tmp_path / "env.tar.gz", "w:gz") as archive:
        archive.add(tmp_path / "packed", ".")
    settings = {**cluster.settings(), "spark.archives": "env.tar.gz#environment"}
    env = {"PYSPARK_PYTHON": "./environment/bin/python"}

    done = commands.cli("doctor", "--json", *commands.conf_flags(settings), env=env, cwd=tmp_path)

    places = json.loads(done.stdout).values()
    found = [check["found"] for each in places for check in each if check["check"] == "TensorFlow"]
    assert len(found) == 3
    assert all("/environment/bin/python\n" in each for each in found), found
    assert all(sys.executable not in each for each in found)


def test_under_dynamic_allocation_a_job_is_divided_for_the_most_executors(
    cluster, lookup, tmp_path
):
    settings = {
        "spark.master": cluster.url,
        "spark.executor.memory": "512m",
        "spark.executor.cores": 1,
        "spark.dynamicAllocation.enabled": "true",
        "spark.dynamicAllocation.maxExecutors": 6,
    }
    shards = jobs.write_shards(tmp_path / "in", 24, 400)
    commands.cli(
        *("predict", "--model", lookup, "--input", shards, "--output", tmp_path / "out"),
        *("--keep", "id", "--output-format", "text", *commands.conf_flags(settings)),
    )
    assert len(parts(tmp_path / "out")) == 6
    assert sorted(part_lines(tmp_path / "out")) == sorted(jobs.lines(range(9600)))
