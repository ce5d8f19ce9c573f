"""Parquet tables in the tests' own Spark; Delta and Iceberg ones in a Spark that has both."""

import shlex
from types import SimpleNamespace

import pytest
from py4j.protocol import get_return_value
from pyspark.java_gateway import launch_gateway

from tests.support import commands, lakes

LOGGED = [pytest.param(kind, marks=pytest.mark.all) for kind in ("delta", "iceberg")]


@pytest.fixture(scope="session")
def lake_spark(spark_defaults, tmp_path_factory):
    warehouse = tmp_path_factory.mktemp("iceberg")
    home, settings = lakes.install(warehouse)
    path = f"{settings['spark.driver.extraClassPath']}:{commands.jar()}"
    flags = commands.conf_flags({**settings, "spark.driver.extraClassPath": path})
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("SPARK_HOME", str(home))
        patch.setenv("PYSPARK_SUBMIT_ARGS", shlex.join([*flags, "pyspark-shell"]))
        gateway = launch_gateway()
    session = gateway.jvm.org.apache.spark.sql.SparkSession.builder().getOrCreate()
    session.sparkContext().setLogLevel("WARN")
    yield SimpleNamespace(
        gateway=gateway, session=session, home=home, settings=settings, warehouse=warehouse
    )
    session.stop()
    gateway.shutdown()
    gateway.proc.stdin.close()
    gateway.proc.wait(60)


def open_lake(request, kind):
    """`{events}` has the ids 0 to 9 on the 24th, and 10 to 19 on the 25th."""
    model = request.getfixturevalue("lookup")
    if kind == "parquet":
        spark = request.getfixturevalue("spark")
        lake = lakes.Lake(spark.sparkContext._gateway, spark._jsparkSession, kind, model)
    else:
        other = request.getfixturevalue("lake_spark")
        # PySpark would ask the tests' own JVM about the exceptions of this one.
        monkeypatch = request.getfixturevalue("monkeypatch")
        monkeypatch.setattr("py4j.java_gateway.get_return_value", get_return_value)
        lake = lakes.Lake(other.gateway, other.session, kind, model)
    lake.create("events", "id long, x long, day date", "day")
    lake.sql("INSERT INTO {events} SELECT id, id, DATE '2026-12-24' + int(id / 10) FROM range(20)")
    return lake


@pytest.fixture(params=["parquet", *LOGGED])
def lake(request):
    return open_lake(request, request.param)


@pytest.fixture(params=LOGGED)
def logged_lake(request):
    return open_lake(request, request.param)


@pytest.fixture
def parquet_lake(request):
    return open_lake(request, "parquet")
