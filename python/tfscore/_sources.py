"""Brings a model that only Python can reach, or run, to where the JVM can load it."""

from __future__ import annotations

import base64
import dataclasses
import tempfile
from pathlib import Path
from typing import TYPE_CHECKING, Any

from tfscore import _cache, _conversion, _hub, _mlflow
from tfscore._errors import TfScoreError
from tfscore._session import ask_files, is_connect, load_backend

if TYPE_CHECKING:
    from pyspark.sql import SparkSession

_KERAS = ".keras", ".h5", ".hdf5"
# In base 64, a piece stays well within what Jackson takes for one string.
_PIECE_BYTES = 4 << 20


@dataclasses.dataclass(frozen=True)
class Source:
    """A model as the user named it, and as the JVM is told it."""

    uri: str
    path: str
    # Where this process has the files of `path`, if it put them there.
    local: Path | None = None
    # The `export` that stands in for them, and their `fingerprint`.
    exported: dict[str, str] = dataclasses.field(default_factory=dict)
    # The URI of an ONNX export in the same Hub repository, for weights that the JVM refuses.
    fallback: str | None = None

    @property
    def origin(self) -> dict[str, str]:
        """The option of that name, which the JVM's `load` takes from this package alone."""
        return {"uri": self.uri, **self.exported}


def reach(spark: SparkSession, uri: str) -> Source:
    """Downloads from MLflow or the Hub, and sends a Connect server a Keras file of the client's."""
    if _hub.is_uri(uri):
        found = _hub.download(uri)
        return Source(found.uri, _send(spark, found.folder), found.folder, fallback=found.fallback)
    if _mlflow.is_uri(uri):
        return of_local(spark, uri, _mlflow.download(uri))
    if is_connect(spark) and uri.lower().endswith(_KERAS) and Path(uri).is_file():
        return of_local(spark, uri, Path(uri).absolute())
    return Source(uri, uri)


def of_local(spark: SparkSession, uri: str, local: Path) -> Source:
    """A file or a folder of this machine's, as a copy of `uri`."""
    return Source(uri, _send(spark, local), local)


def fallback(spark: SparkSession, source: Source) -> Source | None:
    """Its ONNX export, if it has one and the JVM refuses its weights whatever the options."""
    if source.fallback is None:
        return None
    try:
        load_backend(spark, source.path, {})
    except TfScoreError as error:
        if error.kind == "usage":
            return reach(spark, source.fallback)
    return None


def exported(spark: SparkSession, source: Source, options: dict[str, Any]) -> Source | None:
    """The same with its export, if it is a model that needs one."""
    try:
        found = ask_files(spark, action="findUnexported", path=source.path, load=options)
    except TfScoreError:
        return None  # Loading it gives the same error, in the user's terms.
    if found is None:
        return None
    path, name = found["path"], _mlflow.redacted(source.uri)
    with tempfile.TemporaryDirectory(prefix="tfscore-") as scratch:
        if source.local is not None:
            local = Path(f"{source.local}{path.removeprefix(source.path)}")
        elif path.startswith("file:") and not is_connect(spark):
            local = Path(path.removeprefix("file:"))
        else:
            local = Path(scratch, path.rpartition("/")[2])
            for file in found["files"]:
                _fetch(spark, file, Path(f"{local}{file.removeprefix(path)}"))
        folder, fingerprint = _conversion.export(local, name)
    made = {"export": _send(spark, folder), "fingerprint": fingerprint}
    return dataclasses.replace(source, exported=made)


def _fetch(spark: SparkSession, file: str, copy: Path) -> None:
    """Through the JVM, which has the file systems and their credentials."""
    copy.parent.mkdir(parents=True, exist_ok=True)
    with copy.open("wb") as out:
        count = _PIECE_BYTES
        while count == _PIECE_BYTES:
            text = ask_files(spark, action="read", path=file, offset=out.tell(), most=_PIECE_BYTES)
            count = out.write(base64.b64decode(text))


def _send(spark: SparkSession, local: Path) -> str:
    """The path at which the driver's JVM has a file or a folder of this machine's."""
    if not is_connect(spark):
        return f"file:{local}"
    name, folder = f"{_cache.digest(local)}/{local.name}", ""
    for inside, file in _cache.files(local).items():
        with file.open("rb") as content:
            while True:
                request = {"path": f"{name}/{inside}".rstrip("/"), "offset": content.tell()}
                data = base64.b64encode(content.read(_PIECE_BYTES)).decode()
                reply = ask_files(spark, action="receive", data=data, **request)
                folder = reply["folder"]
                # The server may have more of it already, from an earlier load.
                if content.seek(reply["length"]) >= file.stat().st_size:
                    break
    if not folder:
        raise TfScoreError(f"There is no model at {local}: it is an empty folder.")
    return f"{folder}/{name}"
