"""Loads a model, by way of a local copy where the JVM may not read it."""

from __future__ import annotations

import atexit
import shutil
import tempfile
from pathlib import Path
from typing import TYPE_CHECKING, Any

from tfscore import _sources
from tfscore._errors import TfScoreError
from tfscore._model import Model
from tfscore._options import Names, PathLike, Paths, convert, encode
from tfscore._session import is_connect, load_backend, session

if TYPE_CHECKING:
    from pyspark.sql import SparkSession

# Databricks may refuse these to JVM code, but never to Python.
_VOLUMES = Path("/Volumes")


def load(
    path: PathLike,
    *,
    signature: str | None = None,
    tags: Names | None = None,
    version: int | None = None,
    version_label: str | None = None,
    op_libraries: Paths | None = None,
    engine: str | None = None,
    precision: str | None = None,
    tokenizer: PathLike | None = None,
    allow_random: bool | None = None,
    spark: SparkSession | None = None,
) -> Model:
    """Reads a model's description and pins its version; executors load the weights later.

    `path` is on any of Spark's Hadoop file systems, or is MLflow's `models:/` or `runs:/`, or
    `hf://owner/name[@revision][/file.onnx]` on the Hugging Face Hub, or `grpc://host:port/name`
    for a model on TensorFlow Serving. A Keras file is exported first.
    `precision` is the least to accept: `float32`, `float16` on a GPU, or `bfloat16` or `int8` on a
    CPU. Where one gains nothing, `float32` runs; `Report.precision` says what did.
    A model whose results change from call to call scores only with `allow_random=True`.
    `spark` defaults to `tfscore.session()`.
    """
    location = convert("path", path)
    options = encode(
        signature=signature,
        tags=tags,
        version=version,
        version_label=version_label,
        op_libraries=op_libraries,
        engine=engine,
        precision=precision,
        tokenizer=tokenizer,
        allow_random=allow_random,
    )
    spark = spark or session()
    # `dbfs:/Volumes/...` is another spelling of a volume's path.
    local = Path(location.removeprefix("dbfs:"))
    try:
        return load_source(spark, _sources.reach(spark, location), options)
    except Exception:  # A refusal has no one type: it may even look like a missing file.
        if is_connect(spark) or not (local.is_relative_to(_VOLUMES) and local.exists()):
            raise

    staged = scratch_folder() / local.name
    if local.is_dir():
        shutil.copytree(local, staged, copy_function=shutil.copyfile)
    else:
        shutil.copyfile(local, staged)
    try:
        return load_source(spark, _sources.of_local(spark, location, staged), options)
    except TfScoreError as error:
        raise TfScoreError(f"{error}\n({staged} is a copy of {location})", error.kind) from None


def load_source(spark: SparkSession, source: _sources.Source, options: dict[str, Any]) -> Model:
    """Loads a model as it is or, if the JVM says that it needs one, by way of an export."""
    try:
        return Model(load_backend(spark, source.path, {**options, "origin": source.origin}))
    except TfScoreError as refusal:
        error = refusal
    if error.kind == "usage" and (fallback := _sources.fallback(spark, source)):
        return load_source(spark, fallback, options)
    may_need_export = error.kind == "usage" and not source.exported
    exported = _sources.exported(spark, source, options) if may_need_export else None
    if exported is None:
        raise error
    return Model(load_backend(spark, exported.path, {**options, "origin": exported.origin}))


def scratch_folder() -> Path:
    """A private folder that lasts as long as the process: a lazy DataFrame outlives its Model."""
    folder = tempfile.mkdtemp(prefix="tfscore-")
    atexit.register(shutil.rmtree, folder, ignore_errors=True)
    return Path(folder)
