"""Runs the command line, Python programs and spark-submit as a user would: in a new process."""

import contextlib
import json
import os
import signal
import socket
import subprocess
import sys
import textwrap
import time

from tests.support import ROOT
from tfscore import _jars

LOCAL_SETTINGS = {
    "spark.driver.host": "127.0.0.1",
    "spark.driver.bindAddress": "127.0.0.1",
    "spark.sql.shuffle.partitions": "2",
    "spark.ui.enabled": "false",
    "spark.ui.showConsoleProgress": "false",
}
TWO_EXECUTORS = "local-cluster[2,1,1024]"


def environment():
    """What every child process needs to use this checkout, this Python and loopback alone."""
    return {
        "PYTHONPATH": os.pathsep.join([str(ROOT / "python"), str(ROOT)]),
        "PYSPARK_PYTHON": sys.executable,
        "SPARK_LOCAL_IP": "127.0.0.1",
        # Spark's launcher wants this for the executors of a local-cluster master.
        "SPARK_SCALA_VERSION": "2.13",
        "TF_CPP_MIN_LOG_LEVEL": "2",
        "MLFLOW_DISABLE_TELEMETRY": "true",
        **dict.fromkeys(["DO_NOT_TRACK", "HF_HUB_DISABLE_TELEMETRY", "ORT_DISABLE_TELEMETRY"], "1"),
    }


def conf_flags(settings):
    return [part for key, value in settings.items() for part in ("--conf", f"{key}={value}")]


@contextlib.contextmanager
def background(*command, env=None, **options):
    """A running process; it and its children end with the block. None in `env` unsets a name."""
    merged = {**os.environ, **(env or {})}
    with subprocess.Popen(
        [str(part) for part in command],
        env={name: str(value) for name, value in merged.items() if value is not None},
        start_new_session=True,
        text=True,
        **options,
    ) as process:
        try:
            yield process
        finally:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)


def run(*command, status=0, timeout=600, env=None, cwd=None):
    """Runs a command to its end and checks its exit status, unless `status` is None."""
    pipes = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    with background(*command, env=env, cwd=cwd, **pipes) as process:
        stdout, stderr = process.communicate(timeout=timeout)
    assert status in (None, process.returncode), f"{stdout[-3000:]}\n{stderr[-8000:]}"
    return subprocess.CompletedProcess(command, process.returncode, stdout, stderr)


def cli(*arguments, **options):
    """Runs `tfscore ARGUMENTS`; the options are those of `run`."""
    return run(sys.executable, "-m", "tfscore", *arguments, **options)


def spark_submit(*arguments, **options):
    """Runs this Python's spark-submit; the options are those of `run`."""
    return run(_jars.spark_home() / "bin" / "spark-submit", *arguments, **options)


def jar():
    """This checkout's jar for this Python's Spark."""
    return _jars.jar_for_home(_jars.spark_home())


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


def wait_for_port(process, port, timeout=300):
    """Waits until a server that the test started is listening."""
    deadline = time.monotonic() + timeout
    while True:
        with socket.socket() as probe:
            if probe.connect_ex(("127.0.0.1", port)) == 0:
                return
        assert process.poll() is None, f"the server ended with status {process.returncode}"
        assert time.monotonic() < deadline, f"nothing listens on port {port}"
        time.sleep(0.2)


def python(program, *arguments, **options):
    """Runs the text of a Python program, and returns the JSON on its last line of output."""
    done = run(sys.executable, "-c", textwrap.dedent(program), *arguments, **options)
    return json.loads(done.stdout.splitlines()[-1])
