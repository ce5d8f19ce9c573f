"""Reaches the JVM through Py4J, on a Spark that is not a Connect client."""

from __future__ import annotations

import functools
import json
import os
import sys
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Any

from tfscore import _jars, _waiting
from tfscore._errors import TfScoreError
from tfscore._function import ModelFunction
from tfscore._settings import PYTHON

if TYPE_CHECKING:
    from pyspark.sql import DataFrame, SparkSession


class ClassicBackend:
    """A model in the driver's JVM."""

    def __init__(self, spark: SparkSession, path: str, options: dict[str, Any]) -> None:
        self._bridge = attach(spark).io.tfscore.internal.PythonBridge
        # Py4J asks the JVM about a method each time that it is named.
        self._method = functools.cache(lambda name: getattr(self._bridge, name))
        self._model = call(self._bridge.load, spark._jsparkSession, path, json.dumps(options))
        self.description: dict[str, Any] = self._ask("describe")

    def explain(self) -> Any:
        return self._ask("explain")

    def compile(self, path: str, options: dict[str, Any]) -> None:
        self._ask("compile", path, json.dumps(options))

    def predict(self, df: DataFrame, options: dict[str, Any]) -> DataFrame:
        from pyspark.sql import DataFrame

        scored = call(self._bridge.predict, self._model, df._jdf, json.dumps(options))
        return DataFrame(scored, df.sparkSession)

    def function(self, name: str, options: dict[str, Any]) -> ModelFunction:
        return ModelFunction(self._ask("function", name, json.dumps(options)), is_connect=False)

    def predict_files(self, inputs: list[str], output: str, options: dict[str, Any]) -> Any:
        return self._run("predictFiles", json.dumps(inputs), output, options)

    def write(self, df: DataFrame, output: str, options: dict[str, Any]) -> Any:
        return self._run("write", df._jdf, output, options)

    def predict_table(self, table: str, output: str, options: dict[str, Any]) -> Any:
        return self._run("predictTable", table, output, options)

    def predict_instances(self, instances: list[Any], options: dict[str, Any]) -> Any:
        text = json.dumps(
            instances, separators=(",", ":"), check_circular=False, ensure_ascii=False
        )
        # Half of a surrogate pair has no UTF-8.
        text = text.encode("utf-16", "surrogatepass").decode("utf-16", "replace")
        return self._ask("predictInstances", text, json.dumps(options))

    def _run(self, method: str, source: Any, output: str, options: dict[str, Any]) -> Any:
        arguments = source, output, json.dumps(options), _waiting.can_redraw()
        job = call(self._method(method), self._model, *arguments)
        _waiting.wait_for(job)
        return json.loads(call(job.report))

    def _ask(self, method: str, *arguments: Any) -> Any:
        return json.loads(call(self._method(method), self._model, *arguments))


def call(function: Callable[..., Any], *arguments: Any) -> Any:
    """Calls into the JVM; a TfScoreException, however wrapped, comes out as a TfScoreError."""
    try:
        return function(*arguments)
    except Exception as error:
        # Py4J's error holds the Java exception in one attribute, PySpark's conversions in another.
        cause = getattr(error, "java_exception", None) or getattr(error, "_origin", None)
        while cause is not None and cause.getClass().getName() != "io.tfscore.TfScoreException":
            cause = cause.getCause()
        if cause is None:
            raise
        ours = TfScoreError(cause.getMessage(), cause.kind())
    # Raised out here so that the Py4J error is not even its context.
    raise ours


def running_jvm() -> Any:
    """The driver's JVM, if it has started: under spark-submit, or after an earlier session."""
    from pyspark import SparkContext

    if "PYSPARK_GATEWAY_PORT" in os.environ:
        SparkContext._ensure_initialized()
    return SparkContext._jvm


def attach(spark: SparkSession) -> Any:
    """Gives a running Spark the jar if it has none, and returns its JVM."""
    jvm: Any = spark._jvm
    if (jar := add_to_driver(jvm)) is not None:
        spark.sparkContext._jsc.addJar(jar.as_uri())
    if spark.conf.get(PYTHON, None) is None:
        spark.conf.set(PYTHON, sys.executable)
    if python := os.environ.get("PYSPARK_PYTHON"):
        jvm.java.lang.System.setProperty("PYSPARK_PYTHON", python)
    return jvm


_added: Path | None = None


def add_to_driver(jvm: Any) -> Path | None:
    """Puts the jar on the driver's class path, and returns it unless the user had put one there."""
    from py4j.java_gateway import JavaClass

    global _added
    if isinstance(jvm.io.tfscore.internal.PythonBridge, JavaClass):
        return _added
    jar = _jars.jar_for(
        spark=jvm.org.apache.spark.package.SPARK_VERSION(),
        scala=jvm.scala.util.Properties.versionNumberString(),
    )
    loader = _submit_class_loader(jvm)
    if loader is None:
        raise TfScoreError(
            "This Spark was started without the tfscore jar, and cannot take one while it runs. "
            f"Start it with `--jars {jar}`, or with "
            "`tfscore.configure(SparkSession.builder).getOrCreate()`. "
            "On Databricks, install that jar as a cluster library."
        )
    loader.addURL(jvm.java.io.File(str(jar)).toURI().toURL())
    _added = jar
    return jar


def _submit_class_loader(jvm: Any) -> Any:
    """The loader into which spark-submit puts `--jars`; every later loader descends from it."""
    found = None
    loader = jvm.java.lang.Thread.currentThread().getContextClassLoader()
    while loader is not None:
        if loader.getClass().getName() in {
            "org.apache.spark.util.MutableURLClassLoader",
            "org.apache.spark.util.ChildFirstURLClassLoader",
        }:
            found = loader
        loader = loader.getParent()
    return found
