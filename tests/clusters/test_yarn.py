"""The MNIST job on Hadoop's own YARN daemons, whose containers get TensorFlow from the bundle."""

import re
from pathlib import Path

import pytest

from tests.support import commands
from tests.support.records import part_lines

pytestmark = pytest.mark.all


@pytest.fixture(scope="module")
def bundle(yarn):
    """Its path from the cluster's folder."""
    commands.cli("bundle", "--output", yarn.folder / "tensorflow.zip")
    yield "tensorflow.zip"
    (yarn.folder / "tensorflow.zip").unlink()


@pytest.mark.parametrize("mode", ["client", "cluster"])
def test_the_mnist_job_runs_with_the_bundle(yarn, bundle, mode, mnist_job, tmp_path):
    yarn.tfscore(mode, *mnist_job.arguments(tmp_path / "out"), "--conf", f"spark.archives={bundle}")

    assert part_lines(tmp_path / "out") == mnist_job.expected_lines()
    used = re.findall(r"Using TensorFlow \S+ from (\S+)", yarn.container_logs())
    assert [Path(library).parent.name for library in used] == [bundle]


def test_in_cluster_mode_the_client_is_shown_our_message(yarn, mnist_job, tmp_path):
    done = yarn.tfscore("cluster", *mnist_job.arguments(tmp_path), status=1)
    assert f"The output 'file:{tmp_path}' already exists" in done.stderr
