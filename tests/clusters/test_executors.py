"""Jobs on real executor processes, which die, lag and lose their driver."""

import json
import os
import re
import signal
import sys
import time

import pytest
import tensorflow as tf

from tests.support import ROOT, commands, jobs, models
from tests.support.records import part_lines, parts
from tfscore import _jars

BAD = {7, 60, 110}


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    with jobs.standalone_cluster(tmp_path_factory.mktemp("cluster")) as running:
        yield running


@pytest.fixture(scope="module")
def faulty(tmp_path_factory):
    return jobs.compile_faulty_file_system(tmp_path_factory.mktemp("classes"))


@pytest.fixture
def disturbed(lookup, faulty, tmp_path):
    """The arguments of a job of four parts, whose first attempt at part 2 meets a fault."""
    shards = jobs.write_shards(tmp_path / "in", 4, 50, BAD)

    def arguments(fault, settings):
        asked = {"fault": fault, "name": "part-00002", "times": 1, "log": tmp_path / "attempts"}
        faults = {f"spark.hadoop.fs.faulty.{key}": value for key, value in asked.items()}
        return [
            *(
                "predict",
                "--model",
                lookup,
                "--input",
                shards,
                "--output",
                f"faulty:{tmp_path}/out",
            ),
            *("--keep", "id", "--output-format", "text", "--shards", 4, "--on-error", "skip"),
            *("--json", *commands.conf_flags({**faulty, **faults, **settings})),
        ]

    return arguments


def assert_as_if_undisturbed(done, folder):
    assert len((folder / "attempts").read_text().splitlines()) == 2
    assert [part.name for part in parts(folder / "out")] == [f"part-0000{i}" for i in range(4)]
    assert part_lines(folder / "out") == jobs.lines(i for i in range(200) if i not in BAD)
    assert len(part_lines(folder / "out" / "_errors")) == 3
    assert (folder / "out" / "_SUCCESS").exists()
    report = json.loads(done.stdout)
    assert (report["rows"], report["failed_rows"]) == (197, 3)
    return report


def test_under_spark_submit_each_of_two_executors_loads_the_model_once(
    cluster, mnist_job, tmp_path
):
    arguments = [*mnist_job.arguments(tmp_path / "out")[:-1], 8]
    settings = commands.conf_flags(cluster.settings())
    commands.spark_submit(*settings, "--class", "io.tfscore.Main", commands.jar(), *arguments)
    assert part_lines(tmp_path / "out") == mnist_job.expected_lines(shards=8)
    assert [log.count("Loaded model") for log in cluster.executor_logs()] == [1, 1]


@pytest.mark.all
def test_a_scala_program_predicts_on_two_executors_that_each_load_once(cluster, lookup, tmp_path):
    program, classes = tmp_path / "program.jar", f"{_jars.spark_home()}/jars/*:{commands.jar()}"
    compiler = ["java", "-XX:TieredStopAtLevel=1", "-cp", classes, "scala.tools.nsc.Main"]
    commands.run(
        *compiler, "-usejavacp", "-d", program, ROOT / "tests/clusters/PredictPartitions.scala"
    )
    flags = [*commands.conf_flags(cluster.settings()), "--jars", commands.jar()]

    done = commands.spark_submit(*flags, "--class", "PredictPartitions", program, lookup)

    expected = models.reference(lookup, x=range(54))["y"]
    assert done.stdout.splitlines() == [f"{x} {y}" for x, y in enumerate(expected)]
    loads = [re.findall(r"tfscore \[\d+\]: Loaded model", log) for log in cluster.executor_logs()]
    assert list(map(len, loads)) == [1, 1]


@pytest.mark.all
def test_an_executor_that_dies_mid_write_costs_no_row(cluster, disturbed, tmp_path):
    assert_as_if_undisturbed(commands.cli(*disturbed("halt", cluster.settings())), tmp_path)


@pytest.mark.all
def test_two_attempts_that_race_under_speculation_leave_each_row_once(cluster, disturbed, tmp_path):
    speculation = {
        "spark.speculation": "true",
        "spark.speculation.quantile": 0.75,
        "spark.speculation.multiplier": 1,
        "spark.speculation.efficiency.enabled": "false",
    }
    done = commands.cli(*disturbed("lag", {**cluster.settings(), **speculation}))
    assert_as_if_undisturbed(done, tmp_path)


def interrupt(arguments, ready, how):
    """Starts `tfscore`, and signals it once all the files in `ready` exist."""
    with commands.background(sys.executable, "-m", "tfscore", *arguments) as driver:
        deadline = time.monotonic() + 300
        while not all(path.exists() for path in ready):
            assert driver.poll() is None
            assert time.monotonic() < deadline
            time.sleep(0.05)
        os.kill(driver.pid, how)
        assert driver.wait(120) != 0


@pytest.mark.all
def test_a_killed_driver_resumes_and_skips_the_finished_parts(disturbed, tmp_path):
    arguments = [*disturbed("hang", {"spark.master": "local[1]"}), "--mode", "resume"]
    out = tmp_path / "out"
    interrupt(arguments, [tmp_path / "attempts", out / "part-00001"], signal.SIGKILL)
    finished = {part: part.stat().st_mtime_ns for part in parts(out)}
    assert len(finished) == 2
    assert not (out / "_SUCCESS").exists()

    assert assert_as_if_undisturbed(commands.cli(*arguments), tmp_path)["resumed_parts"] == 2
    assert {part: part.stat().st_mtime_ns for part in finished} == finished


@pytest.mark.all
def test_a_terminated_driver_removes_its_output(disturbed, tmp_path):
    interrupt(disturbed("hang", {}), [tmp_path / "attempts"], signal.SIGTERM)
    assert not (tmp_path / "out").exists()


@pytest.mark.all
def test_doctor_checks_the_driver_and_every_executor(cluster):
    done = commands.cli("doctor", "--json", *commands.conf_flags(cluster.settings()))
    places = json.loads(done.stdout)
    assert sorted(place.split()[0] for place in places) == ["driver", "executor", "executor"]
    for checks in places.values():
        found = {check["check"]: check for check in checks}
        assert found["TensorFlow"]["status"] == "ok"
        assert found["TensorFlow"]["found"].startswith(tf.__version__)
    assert "spark.executor.memoryOverhead" in places["driver"][-1]["cure"]
