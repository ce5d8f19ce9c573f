"""A job whose results can be worked out by hand, and a cluster and a file system to disturb it."""

import contextlib
import dataclasses
import subprocess
from pathlib import Path

import tensorflow as tf

from tests.support import ROOT, commands
from tests.support.models import export
from tests.support.records import example, write_records
from tfscore import _jars

TEXT = {"keep": ["id"], "output_format": "text"}


def export_lookup(path, factor=3):
    """From the int64 `x` to `y = factor * x`. It rejects an `x` outside 0 to 9999."""
    table = tf.Variable(tf.range(10_000, dtype=tf.int64) * factor)
    spec = tf.TensorSpec([None], tf.int64)
    return export(path, lambda x: {"y": tf.gather(table, x)}, [table], x=spec)


def write_shards(folder, count=4, rows=50, bad=()):
    """Shard `s` holds the ids from `s * rows`, each with `x = id`, or -1 for the `bad` ones."""
    for shard in range(count):
        ids = range(shard * rows, (shard + 1) * rows)
        records = [example(id=i, x=-1 if i in bad else i) for i in ids]
        write_records(Path(folder) / f"shard-{shard}", records)
    return folder


def lines(ids, factor=3):
    """What the lookup model gives for these ids under the options `TEXT`."""
    return [f"{i} {factor * i}" for i in ids]


def contents(folder):
    """Every file under a folder, hidden ones too, by its relative name."""
    files = [path for path in Path(folder).rglob("*") if path.is_file()]
    return {str(path.relative_to(folder)): path.read_bytes() for path in files}


def compile_faulty_file_system(folder):
    """The settings that give a new Spark the scheme `faulty`; see FaultyFileSystem.java."""
    source = ROOT / "jvm/src/test/java/io/tfscore/testing/FaultyFileSystem.java"
    jars = _jars.spark_home() / "jars" / "*"
    commands.run("javac", "-proc:none", "-cp", jars, "-d", folder, source)
    return {
        "spark.driver.extraClassPath": folder,
        "spark.executor.extraClassPath": folder,
        "spark.hadoop.fs.faulty.impl": "io.tfscore.testing.FaultyFileSystem",
    }


@dataclasses.dataclass(frozen=True)
class Cluster:
    url: str
    folder: Path

    def settings(self):
        """Makes a job wait for both executors."""
        return {
            "spark.master": self.url,
            "spark.cores.max": 2,
            "spark.executor.memory": "512m",
            "spark.scheduler.minRegisteredResourcesRatio": 1,
            "spark.scheduler.maxRegisteredResourcesWaitingTime": "300s",
        }

    def executor_logs(self):
        """The standard error of each executor of the latest application."""
        latest = max(path.name for path in self.folder.glob("*/app-*"))
        return [path.read_text() for path in self.folder.glob(f"*/{latest}/*/stderr")]


@contextlib.contextmanager
def standalone_cluster(folder):
    """A master and two workers of one core. Spark speculates only across two host names."""
    port = commands.free_port()
    url = f"spark://127.0.0.1:{port}"
    env = {
        "SPARK_HOME": _jars.spark_home(),
        "SPARK_DAEMON_JAVA_OPTS": "-XX:TieredStopAtLevel=1 -XX:+UseSerialGC "
        "-Dspark.master.rest.enabled=false",
        "SPARK_LOCAL_DIRS": folder / "local",
    }
    with contextlib.ExitStack() as stack:

        def start(name, *arguments):
            launcher = _jars.spark_home() / "bin" / "spark-class"
            command = [launcher, f"org.apache.spark.deploy.{name}", "--webui-port", 0, *arguments]
            quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
            return stack.enter_context(commands.background(*command, env=env, **quiet))

        commands.wait_for_port(start("master.Master", "--host", "127.0.0.1", "--port", port), port)
        for host in ["127.0.0.1", "localhost"]:
            sizes = ["--cores", 1, "--memory", "1g"]
            start("worker.Worker", "--host", host, *sizes, "--work-dir", folder / host, url)
        yield Cluster(url, folder)
