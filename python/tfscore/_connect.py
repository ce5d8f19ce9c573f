"""Reaches the JVM from a Spark Connect client, through an ML Transformer that the jar registers."""

from __future__ import annotations

import contextlib
import json
import re
import uuid
import weakref
from collections.abc import Iterator
from typing import Any

from pyspark.errors import PySparkException
from pyspark.sql import DataFrame

from tfscore import _jars
from tfscore._errors import TfScoreError
from tfscore._function import ModelFunction

_CALL = "io.tfscore.internal.connect.Call"
# The condition of a failed call, before its kind.
_CONDITION = "TFSCORE."
# An ML stage throws this class, of which Connect sends the name and the message alone.
_EXCEPTION = "io.tfscore.TfScoreException"
# How PySpark lays out an exception of the server's.
_REPORT = re.compile(r"(?:\(([\w.$]+)\) )?(.*?)(?:\n\nJVM stacktrace:|\Z)", re.DOTALL)

_attached: weakref.WeakSet[Any] = weakref.WeakSet()


class ConnectBackend:
    """A model on the server, which keeps no state for it: each request names the pinned model."""

    def __init__(self, spark: Any, path: str, options: dict[str, Any]) -> None:
        self._spark = spark
        attach(spark)
        self.description: dict[str, Any] = self._ask("load", path=path, load=options)
        self._model = self.description["model"]

    def explain(self) -> Any:
        return self._ask("explain", model=self._model)

    def compile(self, path: str, options: dict[str, Any]) -> None:
        self._ask("compile", model=self._model, path=path, options=options)

    def predict(self, df: Any, options: dict[str, Any]) -> Any:
        return analysed(_transform(df, "predict", model=self._model, options=options))

    def function(self, name: str, options: dict[str, Any]) -> ModelFunction:
        function_id = self._ask("function", model=self._model, name=name, options=options)
        return ModelFunction(function_id, is_connect=True)

    def predict_files(self, inputs: list[str], output: str, options: dict[str, Any]) -> Any:
        return self._run("predictFiles", inputs=inputs, output=output, options=options)

    def write(self, df: Any, output: str, options: dict[str, Any]) -> Any:
        return self._run("write", df, output=output, options=options)

    def predict_table(self, table: str, output: str, options: dict[str, Any]) -> Any:
        return self._run("predictTable", input=table, output=output, options=options)

    def predict_instances(self, instances: list[Any], options: dict[str, Any]) -> Any:
        request = {"instances": instances, "options": options}
        return self._ask("predictInstances", model=self._model, **request)

    def _run(self, call: str, df: Any = None, **request: Any) -> Any:
        """A job, which the server would go on with after Ctrl-C."""
        spark = self._spark if df is None else df.sparkSession
        tag = f"tfscore-{uuid.uuid4().hex}"
        spark.addTag(tag)
        try:
            return self._ask(call, df, model=self._model, **request)
        except KeyboardInterrupt:
            spark.interruptTag(tag)
            raise
        finally:
            spark.removeTag(tag)

    def _ask(self, call: str, df: Any = None, **request: Any) -> Any:
        df = self._spark.range(0) if df is None else df
        with _translated_errors():
            (row,) = _transform(df, call, **request).collect()
        return json.loads(row["result"])


def ask_files(spark: Any, request: dict[str, Any]) -> Any:
    """Calls the server's `PythonBridge.files`."""
    attach(spark)
    with _translated_errors():
        (row,) = _transform(spark.range(0), "files", **request).collect()
    return json.loads(row["result"])


def attach(spark: Any) -> None:
    """Uploads the jar to this session, unless the server has it."""
    if spark in _attached:
        return
    if int(spark.version.split(".")[0]) < 4:
        raise TfScoreError(
            f"The Spark Connect server is Spark {spark.version}; tfscore needs Spark 4 there. "
            "On Spark 3.5, use a session that is not a Connect client."
        )
    try:
        _ = _transform(spark.range(0), "none").schema
    except PySparkException as error:
        if "CONNECT_ML.UNSUPPORTED_EXCEPTION" in str(error):
            spark.addArtifacts(str(_jars.jar_for(spark=spark.version, scala="2.13")))
    _attached.add(spark)


def saved_stage(spark: Any, path: str) -> Any:
    """The `uid` and the `params` of a saved TfScoreModel."""
    with _translated_errors():
        (row,) = _transform(spark.range(0), "loadStage", path=path).collect()
    return json.loads(row["result"])


def analysed(df: DataFrame) -> DataFrame:
    """Raises a mistake in the frame now; Connect would wait until its first use."""
    with _translated_errors():
        _ = df.schema
    return df


@contextlib.contextmanager
def _translated_errors() -> Iterator[None]:
    """Raises a TfScoreError in place of the server's report of a TfScoreException."""
    try:
        yield
    except PySparkException as error:
        condition = error.getCondition() or ""
        class_name, message = _REPORT.findall(str(error))[0]
        if condition.startswith(_CONDITION):
            raise TfScoreError(message, condition.removeprefix(_CONDITION)) from None
        if class_name == _EXCEPTION:
            raise TfScoreError(message) from None
        raise


def _transform(df: Any, call: str, **request: Any) -> Any:
    from pyspark.ml.connect.proto import TransformerRelation
    from pyspark.sql.connect import proto
    from pyspark.sql.connect.dataframe import DataFrame as ConnectDataFrame

    values = {"call": call, "request": json.dumps(request)}
    params = {name: proto.Expression.Literal(string=value) for name, value in values.items()}
    relation = TransformerRelation(
        df._plan, _CALL, proto.MlParams(params=params), uid=uuid.uuid4().hex, is_model=False
    )
    return ConnectDataFrame(relation, df.sparkSession)
