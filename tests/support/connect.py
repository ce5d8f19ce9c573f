"""A Spark Connect server on this machine."""

import contextlib

from tests.support import commands
from tfscore import _jars


@contextlib.contextmanager
def serve(folder, *flags):
    port = commands.free_port()
    address = {
        "spark.connect.grpc.binding.address": "127.0.0.1",
        "spark.connect.grpc.binding.port": port,
    }
    command = [
        *(_jars.spark_home() / "bin" / "spark-submit", *commands.conf_flags(address), *flags),
        *("--class", "org.apache.spark.sql.connect.service.SparkConnectServer"),
    ]
    with (
        (folder / "server.log").open("w") as log,
        commands.background(*command, cwd=folder, stdout=log, stderr=log) as server,
    ):
        commands.wait_for_port(server, port)
        yield f"sc://127.0.0.1:{port}"
