"""Hadoop's own YARN daemons, on this machine."""

import dataclasses
import ipaddress
import os
import shutil
import socket
import time
from pathlib import Path

import psutil
import pytest

from tests.support import ROOT, commands, packages
from tfscore import _jars


@dataclasses.dataclass(frozen=True)
class Yarn:
    folder: Path

    def tfscore(self, mode, *arguments, overhead="1g", **options):
        """Runs the command from the cluster's folder, which no container starts in."""
        settings = {
            "spark.submit.deployMode": mode,
            "spark.yarn.jars": f"local:{_jars.spark_home()}/jars/*",
            "spark.yarn.stagingDir": (self.folder / "staging").as_uri(),
            "spark.yarn.maxAppAttempts": 1,
            "spark.yarn.appMasterEnv.SPARK_LOCAL_IP": "127.0.0.1",
            "spark.executorEnv.SPARK_LOCAL_IP": "127.0.0.1",
            "spark.executor.instances": 1,
            **({"spark.executor.memoryOverhead": overhead} if overhead else {}),
        }
        flags = ["--master", "yarn", *commands.conf_flags(settings)]
        env = {"HADOOP_CONF_DIR": self.folder / "conf", "PYSPARK_PYTHON": None}
        return commands.cli(*arguments, *flags, env=env, cwd=self.folder, **options)

    def container_logs(self):
        """The standard error of the latest application's containers."""
        latest = max(self.folder.glob("**/*logDir*/application_*"))
        return "".join(log.read_text() for log in latest.glob("*/stderr"))


@pytest.fixture(scope="module")
def yarn(tmp_path_factory):
    packages.jars("yarnJars")
    folder = tmp_path_factory.mktemp("yarn")
    site, log = folder / "conf" / "yarn-site.xml", folder / "yarn.log"
    site.parent.mkdir()
    # Some of the daemons' servers listen on whatever this machine's name resolves to.
    (folder / "hosts").write_text(f"127.0.0.1 localhost {socket.gethostname()}\n")
    java = Path(shutil.which("java")).resolve()
    command = [
        *(java, "-XX:TieredStopAtLevel=1", "--add-opens=java.base/java.lang=ALL-UNNAMED"),
        *(f"-Djdk.net.hosts.file={folder / 'hosts'}", "-Djava.net.preferIPv4Stack=true"),
        *(f"-Djava.io.tmpdir={folder}", f"-Dhadoop.tmp.dir={folder / 'tmp'}"),
        *("-cp", ROOT / "build" / "yarn" / "*", Path(__file__).with_name("MiniYarn.java"), site),
    ]
    env = {"JAVA_HOME": os.environ.get("JAVA_HOME", java.parent.parent)}
    with (
        log.open("w") as out,
        commands.background(*command, env=env, cwd=folder, stdout=out, stderr=out) as daemons,
    ):
        deadline = time.monotonic() + 300
        while not site.exists():
            assert daemons.poll() is None, log.read_text()[-8000:]
            assert time.monotonic() < deadline, log.read_text()[-8000:]
            time.sleep(0.2)
        sockets = psutil.Process(daemons.pid).net_connections()
        assert all(ipaddress.ip_address(each.laddr.ip).is_loopback for each in sockets), sockets
        yield Yarn(folder)
    for large in folder.glob("**/*localDir*"):
        shutil.rmtree(large, ignore_errors=True)
