"""tfscore as a stage of a Spark ML pipeline."""

from __future__ import annotations

import json
import re
import sys
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Any

from pyspark import keyword_only
from pyspark.ml.param import Param, Params
from pyspark.ml.util import JavaMLReadable, JavaMLReader, JavaMLWritable, MLReader
from pyspark.ml.wrapper import JavaTransformer

from tfscore import _classic, _sources
from tfscore._errors import TfScoreError
from tfscore._load import load_source
from tfscore._options import Names, PathLike, Paths, Specs, convert
from tfscore._session import is_connect, session

if TYPE_CHECKING:
    from pyspark.sql import DataFrame, SparkSession

__all__ = ["TfScoreModel"]

_JVM_CLASS = "io.tfscore.ml.TfScoreModel"
_LOADING = [
    "signature",
    "tags",
    "version",
    "opLibraries",
    "engine",
    "precision",
    "tokenizer",
    "allowRandom",
]

# PySpark loads a saved stage by importing the name of its JVM class.
sys.modules["io.tfscore.ml"] = sys.modules[__name__]


def _entries(option: str, specs: Any) -> list[str]:
    """Feeds or fetches as the JVM's Param holds them: `target=spec`."""
    if isinstance(specs, list) and all(isinstance(each, str) for each in specs):
        return specs
    pairs = convert(option, specs)
    for target, _ in pairs:
        if "=" in target:
            raise TfScoreError(f"In a TfScoreModel, the name '{target}' cannot hold '='.")
    return [f"{target}={spec}" for target, spec in pairs]


def _param(name: str, option: str, encode: Callable[[str, Any], Any] = convert) -> Param[Any]:
    def converter(value: Any) -> Any:
        return encode(option, value)

    if name in ("tags", "opLibraries", "feed", "fetch"):
        converter.__name__ = "toListString"  # PySpark knows a JVM array by this name.
    return Param(Params._dummy(), name, f"tfscore's option `{option}`", converter)


class TfScoreModel(JavaTransformer, JavaMLReadable["TfScoreModel"], JavaMLWritable):
    """`Model.predict` as a Transformer. The Params are the options of `load` and `predict`.

    A saved stage holds a copy of the model's files and of its labels, and scores with those once
    it is loaded.
    """

    modelPath = _param("modelPath", "path")
    signature = _param("signature", "signature")
    tags = _param("tags", "tags")
    version = _param("version", "version")
    versionLabel = _param("versionLabel", "version_label")
    opLibraries = _param("opLibraries", "op_libraries")
    engine = _param("engine", "engine")
    precision = _param("precision", "precision")
    tokenizer = _param("tokenizer", "tokenizer")
    allowRandom = _param("allowRandom", "allow_random")
    feed = _param("feed", "feed", _entries)
    fetch = _param("fetch", "fetch", _entries)
    batchSize = _param("batchSize", "batch_size")
    onError = _param("onError", "on_error")
    maxErrors = _param("maxErrors", "max_errors")
    errorColumn = _param("errorColumn", "error_column")

    _input_kwargs: dict[str, Any]
    # What `modelPath` was, the URI that it was pinned to, and the local copy.
    _download: tuple[str, str, Path] | None = None

    @keyword_only
    def __init__(
        self,
        *,
        modelPath: PathLike | None = None,
        signature: str | None = None,
        tags: Names | None = None,
        version: int | None = None,
        versionLabel: str | None = None,
        opLibraries: Paths | None = None,
        engine: str | None = None,
        precision: str | None = None,
        tokenizer: PathLike | None = None,
        allowRandom: bool | None = None,
        feed: Specs | list[str] | None = None,
        fetch: Specs | list[str] | None = None,
        batchSize: int | None = None,
        onError: str | None = None,
        maxErrors: int | None = None,
        errorColumn: str | None = None,
    ) -> None:
        super().__init__()
        session()
        self._java_obj = self._new_java_obj(_JVM_CLASS, self.uid)
        self.setParams(**self._input_kwargs)

    def setParams(self, **params: Any) -> TfScoreModel:
        """Sets the Params that the constructor takes; None leaves one as it is."""
        return self._set(**{name: value for name, value in params.items() if value is not None})

    @classmethod
    def read(cls) -> MLReader[TfScoreModel]:  # type: ignore[override]
        return _ConnectReader() if is_connect(session()) else _Reader(cls)

    def _transform(self, dataset: DataFrame) -> DataFrame:
        if not is_connect(dataset.sparkSession):
            scored: DataFrame = _classic.call(super()._transform, dataset)
            return scored
        from tfscore._connect import analysed

        spark = dataset.sparkSession
        source = self._source(spark)
        if source is None or not (source.local or source.exported):
            return analysed(super()._transform(dataset))
        # A server makes its stage from the Params alone, which do not say where these files are.
        scoring = self._options(loading=False)
        for name in scoring.keys() & {"feed", "fetch"}:
            scoring[name] = [map(str.strip, entry.split("=", 1)) for entry in scoring[name]]
        return load_source(spark, source, self._options(loading=True)).predict(dataset, **scoring)

    def _transfer_params_to_java(self) -> None:
        """PySpark calls this before the JVM's stage is used, copied or saved."""
        super()._transfer_params_to_java()
        if is_connect(spark := session()):
            return
        bridge = _classic.attach(spark).io.tfscore.internal.PythonBridge
        if not bridge.usesSavedCopy(self._java_obj) and (source := self._source(spark)):
            bridge.setStandIn(self._java_obj, source.path, json.dumps(source.origin))

    def _source(self, spark: SparkSession) -> _sources.Source | None:
        """Where the JVM finds `modelPath`. An alias is resolved when the stage is first used."""
        if not self.isSet(self.modelPath):
            return None
        uri = self.getOrDefault(self.modelPath)
        if self._download is not None and self._download[0] == uri:
            source = _sources.of_local(spark, *self._download[1:])
        else:
            source = _sources.reach(spark, uri)
            source = _sources.fallback(spark, source) or source
            self._download = (uri, source.uri, source.local) if source.local else None
        return _sources.exported(spark, source, self._options(loading=True)) or source

    def _options(self, *, loading: bool) -> dict[str, Any]:
        """The Params of `load`, or those of `predict`, under the options' names."""
        return {
            re.sub("([A-Z])", r"_\1", param.name).lower(): value
            for param, value in self.extractParamMap().items()
            if param.name != "modelPath" and (param.name in _LOADING) == loading
        }


class _Reader(JavaMLReader[TfScoreModel]):
    @classmethod
    def _java_loader_class(cls, clazz: type[JavaMLReadable[TfScoreModel]]) -> str:
        return _JVM_CLASS


class _ConnectReader(MLReader[TfScoreModel]):
    """Spark's own would lose the stage's copy of the model, which is not one of the Params."""

    def load(self, path: str) -> TfScoreModel:
        from tfscore._connect import saved_stage

        saved = saved_stage(self.sparkSession, path)
        return TfScoreModel(**saved["params"])._resetUid(saved["uid"])
