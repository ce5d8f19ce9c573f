"""Starts Spark with tfscore's jar and session extension."""

from __future__ import annotations

import json
import os
import shlex
import sys
from typing import TYPE_CHECKING, Any

from tfscore import _classic, _jars, _settings
from tfscore._errors import TfScoreError
from tfscore._settings import EXTENSION, EXTENSIONS, JARS, PYTHON, with_item

if TYPE_CHECKING:
    from pyspark.sql import SparkSession

    from tfscore._model import Backend


def session() -> SparkSession:
    """The active Spark session, else a new one (local by default); either way with the jar."""
    spark = running_session()
    if spark is None:
        from pyspark.sql import SparkSession

        if _classic.running_jvm() is None:
            # Spark's default, `python3`, is another Python when this one's environment is inactive.
            os.environ.setdefault("PYSPARK_PYTHON", sys.executable)
        spark = configure(SparkSession.builder).getOrCreate()
    if is_connect(spark):
        from tfscore import _connect

        _connect.attach(spark)
    else:
        _classic.attach(spark)
    return spark


def configure(builder: SparkSession.Builder) -> SparkSession.Builder:
    """Adds the jar and the SQL extension to a builder, beside the user's own. Call it last."""
    chosen: dict[str, Any] = builder._options
    if str(chosen.get("spark.remote", os.environ.get("SPARK_REMOTE"))).startswith("sc://"):
        return builder  # A server's settings are fixed; `load` uploads the jar if it has none.

    if (jvm := _classic.running_jvm()) is not None:
        settings = {pair._1(): pair._2() for pair in jvm.org.apache.spark.SparkConf().getAll()}
        jar = _classic.add_to_driver(jvm)
    else:
        home = _jars.spark_home()
        submit_arguments = shlex.split(os.environ.get("PYSPARK_SUBMIT_ARGS", ""))
        settings = {**_settings.from_defaults(home), **_settings.from_arguments(submit_arguments)}
        jar = _jars.jar_for_home(home)
    settings.update(chosen)

    if jar is not None:
        builder = builder.config(JARS, with_item(settings.get(JARS), jar.as_uri()))
    builder = builder.config(EXTENSIONS, with_item(settings.get(EXTENSIONS), EXTENSION))
    return builder.config(PYTHON, settings.get(PYTHON, sys.executable))


def running_session() -> SparkSession | None:
    """This thread's session, else the process's."""
    try:
        from pyspark.errors import PySparkRuntimeError
        from pyspark.sql import SparkSession
    except ImportError as error:
        raise TfScoreError(
            f"PySpark 3.5 or later is needed ({error}). "
            "Run this program with spark-submit, or run `pip install pyspark`."
        ) from None
    try:
        return SparkSession.active()
    except PySparkRuntimeError:
        return None


def is_connect(spark: object) -> bool:
    """Whether this is a Spark Connect client, which has no JVM to call."""
    return any(kind.__module__.startswith("pyspark.sql.connect.") for kind in type(spark).__mro__)


def ask_files(spark: SparkSession, **request: Any) -> Any:
    """Calls the JVM's `PythonBridge.files`, by the route that this session has to it."""
    if is_connect(spark):
        from tfscore import _connect

        return _connect.ask_files(spark, request)
    bridge = _classic.attach(spark).io.tfscore.internal.PythonBridge
    return json.loads(_classic.call(bridge.files, spark._jsparkSession, json.dumps(request)))


def load_backend(spark: SparkSession, path: str, options: dict[str, Any]) -> Backend:
    """Loads a model by the route that this session has to the JVM."""
    if is_connect(spark):
        from tfscore._connect import ConnectBackend

        return ConnectBackend(spark, path, options)
    return _classic.ClassicBackend(spark, path, options)
