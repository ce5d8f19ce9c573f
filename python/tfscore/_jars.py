"""Finds the Spark installation, and the tfscore jar that was built for it."""

from __future__ import annotations

import importlib.util
import os
import re
import shutil
from pathlib import Path

from tfscore._errors import TfScoreError

_PACKAGE = Path(__file__).resolve().parent
_PACKAGED_JARS = _PACKAGE / "jars"
_CHECKOUT_JARS = _PACKAGE.parent.parent / "build" / "libs"


def spark_home() -> Path:
    """The Spark to launch: SPARK_HOME, else this Python's PySpark, else the one on PATH."""
    if home := os.environ.get("SPARK_HOME"):
        return Path(home)
    if (pyspark := importlib.util.find_spec("pyspark")) and pyspark.origin:
        # pip puts the jars inside the package; Spark's own archive has it in python/.
        for folder in Path(pyspark.origin).parents:
            if (folder / "bin" / "spark-submit").is_file() and (folder / "jars").is_dir():
                return folder
    if submit := shutil.which("spark-submit"):
        folder = Path(submit).resolve().parent.parent
        # pip puts a script of that name beside another Python, with no Spark around it.
        if (folder / "jars").is_dir():
            return folder
    raise TfScoreError(
        "Spark was not found in SPARK_HOME, in this Python or on PATH. "
        "Set SPARK_HOME, or run `pip install pyspark`."
    )


def jar_for_home(home: Path) -> Path:
    """The jar for the Spark that is installed in `home`."""
    for core in home.glob("jars/spark-core_*.jar"):
        if found := re.fullmatch(r"spark-core_(\d+\.\d+)-(.+)\.jar", core.name):
            return jar_for(spark=found[2], scala=found[1])
    raise TfScoreError(
        f"{home} is not a Spark installation: it has no jars/spark-core_*.jar. Check SPARK_HOME."
    )


def jar_for(spark: str, scala: str) -> Path:
    """The jar for these versions of Spark and Scala."""
    scala = ".".join(scala.split(".")[:2])
    line = "4" if spark.startswith("4.") else ".".join(spark.split(".")[:2])
    if (line, scala) not in {("3.5", "2.12"), ("3.5", "2.13"), ("4", "2.13")}:
        raise TfScoreError(
            f"Found Spark {spark} with Scala {scala}; "
            "tfscore runs on Spark 3.5 (Scala 2.12 or 2.13) and Spark 4 (Scala 2.13)."
        )
    name = f"tfscore-spark{line}_{scala}-*.jar"
    if jar := newest_jar(name):
        return jar
    target = "build" if line == "4" else "host-jars"
    raise TfScoreError(f"There is no {name} in {_folder()}. In a checkout, run `make {target}`.")


def newest_jar(name: str = "tfscore-*.jar") -> Path | None:
    """The latest of our jars whose name fits the glob."""
    return max(_folder().glob(name), key=lambda jar: jar.stat().st_mtime, default=None)


def _folder() -> Path:
    return _PACKAGED_JARS if _PACKAGED_JARS.is_dir() else _CHECKOUT_JARS
