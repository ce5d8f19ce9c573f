"""The `tfscore` script. The commands live in the class io.tfscore.Main; this only launches it."""

from __future__ import annotations

import json
import os
import sys
from typing import TYPE_CHECKING, Any, NoReturn

from tfscore import _classic, _conversion, _help, _hub, _jars, _mlflow, _settings, _sources
from tfscore._errors import TfScoreError
from tfscore._session import is_connect, running_session, session
from tfscore._settings import EXTENSION, EXTENSIONS, PYTHON, with_item

if TYPE_CHECKING:
    from pyspark.sql import SparkSession

# The name under which the commands look for `_script`'s answer.
_SCRIPT = "TFSCORE_SCRIPT"


def main() -> None:
    """Runs the command line: in the Spark that this process has, else under spark-submit."""
    arguments = sys.argv[1:]
    if (answer := _help.answer(arguments)) is not None:
        print(answer, end="")
        return
    if "DATABRICKS_RUNTIME_VERSION" in os.environ or _has_session():
        _run_here(arguments)
        return
    try:
        _submit(arguments)
    except TfScoreError as error:
        print(f"tfscore: {error}", file=sys.stderr)
        sys.exit(2 if error.kind == "usage" else 1)


def _script(arguments: list[str], spark: SparkSession | None = None) -> str:
    """What the commands need of Python: downloads, and a way to export a Keras file."""
    values = [word.partition("=")[2] if word.startswith("--") else word for word in arguments]
    downloads = {}
    for uri in dict.fromkeys(values):
        if _hub.is_uri(uri) and spark is not None:
            # A JVM that is running may lack this process's HF_TOKEN, so it gets no fallback.
            source = _sources.reach(spark, uri)
            source = _sources.fallback(spark, source) or source
            downloads[uri] = {"uri": source.uri, "path": source.path}
        elif _hub.is_uri(uri):
            downloads[uri] = _hub.for_commands(uri)
        elif _mlflow.is_uri(uri):
            downloads[uri] = {"uri": uri, "path": f"file:{_mlflow.download(uri)}"}
    return json.dumps(
        {
            "downloads": downloads,
            "command": _conversion.COMMAND,
            "environment": _conversion.environment(),
        }
    )


def _has_session() -> bool:
    return "pyspark" in sys.modules and running_session() is not None


def _run_here(arguments: list[str]) -> None:
    """Fails by raising, and never exits: Databricks takes any exit of a wheel task for failure."""
    spark = session()
    if is_connect(spark):
        raise TfScoreError(
            "The tfscore command needs the driver's JVM, which Spark Connect does not give. "
            "Call `tfscore.load(...).predict_files(...)` instead, or use dedicated compute."
        )
    jvm = _classic.attach(spark)
    gateway: Any = spark.sparkContext._gateway
    array = gateway.new_array(jvm.java.lang.String, len(arguments))
    for index, argument in enumerate(arguments):
        array[index] = argument
    jvm.java.lang.System.setProperty(_SCRIPT, _script(arguments, spark))
    try:
        _classic.call(jvm.io.tfscore.Main.main, array)
    finally:
        jvm.java.lang.System.clearProperty(_SCRIPT)


def _submit(arguments: list[str]) -> NoReturn:
    home = _jars.spark_home()
    jar = _jars.jar_for_home(home)
    # Main reads --master and --conf too, but by then the driver's memory and class path are fixed.
    settings = _settings.from_arguments(arguments)
    known = {**_settings.from_defaults(home), **settings}
    settings[PYTHON] = known.get(PYTHON, sys.executable)
    settings[EXTENSIONS] = with_item(known.get(EXTENSIONS), EXTENSION)

    submit = str(home / "bin" / "spark-submit")
    flags = [part for key, value in settings.items() for part in ("--conf", f"{key}={value}")]
    # Main would set them again, over the paths that spark-submit has resolved or taken away.
    arguments = _settings.without_settings(arguments)
    command = [submit, *flags, "--class", "io.tfscore.Main", str(jar), *arguments]
    environment = {**os.environ, "SPARK_HOME": str(home), _SCRIPT: _script(arguments)}
    if known.get("spark.master", os.environ.get("MASTER", "local")).partition("[")[0] == "local":
        # Spark would look for this machine's address on the network, and warn of what it finds.
        environment.setdefault("SPARK_LOCAL_HOSTNAME", "localhost")
    try:
        os.execve(submit, command, environment)
    except OSError as error:
        raise TfScoreError(f"Cannot run {submit}: {error.strerror}. Check SPARK_HOME.") from None
