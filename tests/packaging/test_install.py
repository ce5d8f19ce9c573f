"""Each way to install runs a job, outside the checkout."""

import contextlib
import importlib.metadata
import shutil

import numpy as np
import psutil
import pyarrow.parquet
import pytest

from tests.manual import test_recipes as recipes
from tests.support import ROOT, commands
from tests.support.markdown import BLOCK
from tests.support.records import part_lines

pytestmark = pytest.mark.release

PYSPARK = f"pyspark=={importlib.metadata.version('pyspark')}"
TENSORFLOW = f"tensorflow-cpu=={importlib.metadata.version('tensorflow-cpu')}"


def follow_the_recipes(venv):
    """Each block runs in a process of its own, and `pip install` really installs."""
    folder = venv.folder.parent
    for _, language, code in BLOCK.findall(recipes.PHOTOS + recipes.TEXT):
        if program := {"sh": ["bash", "-eo", "pipefail"], "python": ["python"]}.get(language):
            venv.run(*program, "-c", code)
    named = [recipes.json_rows(folder / each) for each in ("labels", "labels-from-python")]
    recipes.assert_named(*named, folder=folder)
    embedded = pyarrow.parquet.read_table(folder / "embeddings").sort_by("id")
    expected = recipes.embedded_by_pytorch(folder)
    np.testing.assert_allclose(embedded["sentence_embedding"].to_pylist(), expected, atol=1e-4)


def test_the_wheel_with_its_local_extra(venv, wheel):
    venv.install(f"{wheel}[local]")
    follow_the_recipes(venv)


def still_running(registry):
    """The Gradle processes that have logged in `registry`, and do not end by themselves."""
    ids = [int(log.name.split("-")[1].split(".")[0]) for log in registry.glob("*/daemon-*.out.log")]
    assert ids
    processes = []
    for each in ids:
        with contextlib.suppress(psutil.NoSuchProcess):
            processes.append(psutil.Process(each))
    alive = psutil.wait_procs(processes, timeout=20)[1]
    return [each for each in alive if each.status() != psutil.STATUS_ZOMBIE]


def test_pip_builds_the_source_from_git(venv, wheel, tmp_path):
    # With a copy of what Cargo has compiled, only our own crates are built again.
    shutil.copytree(ROOT / "target" / "release", tmp_path / "target" / "release", symlinks=True)
    cargo = {"CARGO_TARGET_DIR": tmp_path / "target"}
    # In a registry of its own, the build finds no daemon that it could share.
    gradle = {"GRADLE_OPTS": f"-Dorg.gradle.daemon.registry.base={tmp_path / 'daemons'}"}
    venv.run("pip", "install", f"git+{ROOT.as_uri()}", env={**cargo, **gradle}, timeout=3600)
    assert still_running(tmp_path / "daemons") == []
    shutil.rmtree(tmp_path / "target")
    venv.install(PYSPARK, TENSORFLOW)

    follow_the_recipes(venv)

    built = {jar.name for jar in venv.folder.glob("lib/*/site-packages/tfscore/jars/*")}
    assert built == {jar.name for jar in wheel.parent.glob("*.jar")}


@contextlib.contextmanager
def standalone_cluster(venv, folder):
    """A master and two workers of one core each."""
    (folder / "cluster.conf").write_text("spark.master.rest.enabled false\n")
    with contextlib.ExitStack() as daemons:

        def start(name, role, *arguments):
            port, log = commands.free_port(), daemons.enter_context((folder / name).open("w"))
            command = [
                *(venv.spark_home / "bin" / "spark-class", f"org.apache.spark.deploy.{role}"),
                *("--host", "127.0.0.1", "--port", port, "--webui-port", commands.free_port()),
                *("--properties-file", folder / "cluster.conf", *arguments),
            ]
            options = {"env": venv.variables, "cwd": folder, "stdout": log, "stderr": log}
            process = daemons.enter_context(commands.background(*command, **options))
            commands.wait_for_port(process, port)
            return f"spark://127.0.0.1:{port}"

        master = start("master.log", "master.Master")
        for worker in ("first", "second"):
            sizes = "--cores", "1", "--memory", "1g"
            start(f"{worker}.log", "worker.Worker", *sizes, "--work-dir", folder / worker, master)
        yield master


def test_the_jar_and_the_bundle_on_two_workers_with_no_tensorflow(venv, wheel, mnist_job, tmp_path):
    venv.install(PYSPARK)
    venv.run("python3", "-c", "import tensorflow", status=1)
    (jar,) = wheel.parent.glob("tfscore-spark4_*.jar")
    bundle = tmp_path / "tensorflow.zip"
    commands.cli("bundle", "--output", bundle)
    wait_for_both = {"spark.scheduler.minRegisteredResourcesRatio": 1, "spark.cores.max": 2}

    with standalone_cluster(venv, tmp_path) as master:
        venv.run(
            *("spark-submit", "--master", master, *commands.conf_flags(wait_for_both)),
            *("--archives", bundle, "--class", "io.tfscore.Main", jar),
            *mnist_job.arguments(tmp_path / "out"),
        )

    assert part_lines(tmp_path / "out") == mnist_job.expected_lines()
    logs = [log.read_text() for log in tmp_path.glob("*/app-*/*/stderr")]
    assert [log.count("Loaded model") for log in logs] == [1, 1]
    for large in [bundle, *tmp_path.glob("*/app-*/**/libtensorflow*")]:
        large.unlink()
