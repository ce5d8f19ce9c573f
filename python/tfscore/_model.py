"""A loaded model, and the report of a job."""

from __future__ import annotations

import dataclasses
import functools
import html
from collections.abc import Iterable, Mapping
from typing import TYPE_CHECKING, Any, Protocol

from tfscore import _instances
from tfscore._errors import TfScoreError
from tfscore._function import ColumnOrName, ModelFunction
from tfscore._options import Names, PathLike, Paths, Specs, convert, encode

if TYPE_CHECKING:
    from pyspark.sql import Column, DataFrame
    from pyspark.sql.types import StructType


class Backend(Protocol):
    """A route to a model in the JVM. All but DataFrames travels as JSON values."""

    description: dict[str, Any]

    def explain(self) -> Any: ...
    def compile(self, path: str, options: dict[str, Any]) -> None: ...
    def predict(self, df: DataFrame, options: dict[str, Any]) -> DataFrame: ...
    def function(self, name: str, options: dict[str, Any]) -> ModelFunction: ...
    def predict_files(self, inputs: list[str], output: str, options: dict[str, Any]) -> Any: ...
    def write(self, df: DataFrame, output: str, options: dict[str, Any]) -> Any: ...
    def predict_table(self, table: str, output: str, options: dict[str, Any]) -> Any: ...
    def predict_instances(self, instances: list[Any], options: dict[str, Any]) -> Any: ...


@dataclasses.dataclass(frozen=True)
class Report:
    """What a job wrote. The seconds of its steps are summed over tasks; `seconds` is wall time."""

    rows: int
    null_rows: int
    failed_rows: int
    files: list[str] = dataclasses.field(repr=False)
    seconds: float
    lost_bytes: int
    batches: int
    resumed_parts: int
    read_seconds: float
    decode_seconds: float
    model_seconds: float
    encode_seconds: float
    write_seconds: float
    engine: str
    device: str
    precision: str
    distance: float
    int8_distance: float
    onnxruntime_seconds: float
    truncated_rows: int
    model_uri: str
    model_version: int | None
    model_fingerprint: str
    null_columns: dict[str, int]


class Model:
    """A TensorFlow model, pinned to the version and content that `tfscore.load` found."""

    def __init__(self, backend: Backend) -> None:
        self._backend = backend

    def predict(
        self,
        df: DataFrame,
        *,
        feed: Specs | None = None,
        fetch: Specs | None = None,
        batch_size: int | None = None,
        on_error: str | None = None,
        max_errors: int | None = None,
        error_column: str | None = None,
    ) -> DataFrame:
        """Lazily scores a DataFrame or a stream: its columns, then the fetched ones."""
        options = encode(
            feed=feed,
            fetch=fetch,
            batch_size=batch_size,
            on_error=on_error,
            max_errors=max_errors,
            error_column=error_column,
        )
        return self._backend.predict(_spark_frame(df), options)

    def __call__(self, /, *columns: ColumnOrName, **named: ColumnOrName) -> Column:
        """The model as a Column: `model(column)` for a lone input, else `model(input=column)`."""
        return self._plain_function(*columns, **named)

    @functools.cached_property
    def _plain_function(self) -> ModelFunction:
        return self.function()

    def function(
        self,
        *,
        feed: Specs | None = None,
        fetch: Specs | None = None,
        batch_size: int | None = None,
        on_error: str | None = None,
        max_errors: int | None = None,
        error_column: str | None = None,
    ) -> ModelFunction:
        """The model as a function with options. It takes the columns that its feeds name."""
        options = encode(
            feed=feed,
            fetch=fetch,
            batch_size=batch_size,
            on_error=on_error,
            max_errors=max_errors,
            error_column=error_column,
        )
        return self._backend.function("", options)

    def register(
        self,
        name: str,
        *,
        feed: Specs | None = None,
        fetch: Specs | None = None,
        batch_size: int | None = None,
        on_error: str | None = None,
        max_errors: int | None = None,
        error_column: str | None = None,
    ) -> ModelFunction:
        """Makes the model a SQL function of its session, and returns it as `function` does."""
        if not (name := convert("name", name)):
            raise TfScoreError("name is empty; expected the name that SQL will call it by")
        options = encode(
            feed=feed,
            fetch=fetch,
            batch_size=batch_size,
            on_error=on_error,
            max_errors=max_errors,
            error_column=error_column,
        )
        return self._backend.function(name, options)

    def predict_files(
        self,
        inputs: Paths,
        output: PathLike,
        *,
        feed: Specs | None = None,
        fetch: Specs | None = None,
        batch_size: int | None = None,
        on_error: str | None = None,
        max_errors: int | None = None,
        error_column: str | None = None,
        input_format: str | None = None,
        input_options: Mapping[str, object] | None = None,
        schema: StructType | PathLike | None = None,
        shards: int | None = None,
        keep: Names | None = None,
        output_format: str | None = None,
        output_options: Mapping[str, object] | None = None,
        compression: str | None = None,
        mode: str | None = None,
        layout: str | None = None,
        layout_options: Mapping[str, object] | None = None,
        part_name: str | None = None,
    ) -> Report:
        """Scores files, folders or globs into part files in the folder `output`."""
        options = encode(
            feed=feed,
            fetch=fetch,
            batch_size=batch_size,
            on_error=on_error,
            max_errors=max_errors,
            error_column=error_column,
            input_format=input_format,
            input_options=input_options,
            schema=schema,
            shards=shards,
            keep=keep,
            output_format=output_format,
            output_options=output_options,
            compression=compression,
            mode=mode,
            layout=layout,
            layout_options=layout_options,
            part_name=part_name,
        )
        paths = convert("inputs", inputs), convert("output", output)
        return _report(self._backend.predict_files(*paths, options))

    def write(
        self,
        df: DataFrame,
        output: PathLike,
        *,
        feed: Specs | None = None,
        fetch: Specs | None = None,
        batch_size: int | None = None,
        on_error: str | None = None,
        max_errors: int | None = None,
        error_column: str | None = None,
        shards: int | None = None,
        keep: Names | None = None,
        output_format: str | None = None,
        output_options: Mapping[str, object] | None = None,
        compression: str | None = None,
        mode: str | None = None,
        layout: str | None = None,
        layout_options: Mapping[str, object] | None = None,
        part_name: str | None = None,
    ) -> Report:
        """Scores a DataFrame into part files in the folder `output`."""
        options = encode(
            feed=feed,
            fetch=fetch,
            batch_size=batch_size,
            on_error=on_error,
            max_errors=max_errors,
            error_column=error_column,
            shards=shards,
            keep=keep,
            output_format=output_format,
            output_options=output_options,
            compression=compression,
            mode=mode,
            layout=layout,
            layout_options=layout_options,
            part_name=part_name,
        )
        return _report(self._backend.write(_spark_frame(df), convert("output", output), options))

    def predict_table(
        self,
        input_table: str,
        output_table: str,
        *,
        feed: Specs | None = None,
        fetch: Specs | None = None,
        batch_size: int | None = None,
        on_error: str | None = None,
        max_errors: int | None = None,
        error_column: str | None = None,
        input_options: Mapping[str, object] | None = None,
        keep: Names | None = None,
        output_format: str | None = None,
        output_options: Mapping[str, object] | None = None,
        mode: str | None = None,
        where: str | None = None,
        partition_by: Names | None = None,
        checkpoint: PathLike | None = None,
    ) -> Report:
        """Scores a table or a view into a table. `overwrite` spares what `where` leaves out."""
        options = encode(
            feed=feed,
            fetch=fetch,
            batch_size=batch_size,
            on_error=on_error,
            max_errors=max_errors,
            error_column=error_column,
            input_options=input_options,
            keep=keep,
            output_format=output_format,
            output_options=output_options,
            mode=mode,
            where=where,
            partition_by=partition_by,
            checkpoint=checkpoint,
        )
        names = convert("input_table", input_table), convert("output_table", output_table)
        return _report(self._backend.predict_table(*names, options))

    def predict_instances(
        self,
        instances: Iterable[Any],
        *,
        feed: Specs | None = None,
        fetch: Specs | None = None,
        batch_size: int | None = None,
        on_error: str | None = None,
        max_errors: int | None = None,
        error_column: str | None = None,
    ) -> list[dict[str, Any]]:
        """Scores dicts, or bare values for a lone input, on the driver with no Spark job."""
        # A pandas DataFrame would yield its column names.
        is_whole = isinstance(instances, (str, bytes, Mapping)) or hasattr(instances, "columns")
        if is_whole or not isinstance(instances, Iterable):
            raise TfScoreError(
                f"instances is a {type(instances).__name__}; expected a list with an item a row"
            )
        options = encode(
            feed=feed,
            fetch=fetch,
            batch_size=batch_size,
            on_error=on_error,
            max_errors=max_errors,
            error_column=error_column,
        )
        reply = self._backend.predict_instances([_instances.encode(i) for i in instances], options)
        return list(map(_instances.decoder(reply["schema"]), reply["rows"]))

    def compile(self, path: PathLike, *, fetch: Names | Specs | None = None) -> None:
        """Writes a new folder that loads as this model does, and scores with no TensorFlow.

        `fetch` narrows it to some outputs: their names, or the fetches of a job.
        """
        given: Any = [fetch] if isinstance(fetch, str) else fetch
        if isinstance(given, Iterable) and not isinstance(given, Mapping):
            given = [(each, each) if isinstance(each, str) else each for each in given]
        self._backend.compile(convert("path", path), encode(fetch=given))

    @property
    def uri(self) -> str:
        """What it was loaded from, as that was given, less any credentials."""
        return str(self._backend.description["model"]["origin"]["uri"])

    @property
    def version(self) -> int | None:
        """Its number in a registry, or in a folder of versions."""
        version: int | None = self._backend.description["model"]["origin"]["version"]
        return version

    @property
    def fingerprint(self) -> str:
        """A digest of its content, which is the same wherever it lies."""
        return str(self._backend.description["model"]["origin"]["fingerprint"])

    def explain(self) -> str:
        """Which ops run on which engine, and why. It loads the model on the driver, to find out."""
        return str(self._backend.explain()["text"])

    def __repr__(self) -> str:
        return str(self._backend.description["table"])

    def _repr_html_(self) -> str:
        summary = self._backend.description["summary"]
        rows = [
            _html_row("td", role, port["name"], port["dtype"], _shape(port), port["sparkType"])
            for role in ("input", "output")
            for port in summary.get(f"{role}s") or []
        ]
        if not rows:  # No signature is chosen, and the text lists the choices.
            return f"<pre>{html.escape(repr(self))}</pre>"
        caption = html.escape(" ".join(filter(None, [summary["path"], summary["signature"]])))
        head = _html_row("th", "", "name", "dtype", "shape", "Spark type")
        return f"<table><caption>{caption}</caption>{head}{''.join(rows)}</table>"


def _report(reply: dict[str, Any]) -> Report:
    return Report(**{field.name: reply[field.name] for field in dataclasses.fields(Report)})


def _spark_frame(df: DataFrame) -> DataFrame:
    if not hasattr(type(df), "sparkSession"):
        raise TfScoreError(
            f"df is a {type(df).__module__}.{type(df).__name__}; expected a Spark DataFrame. "
            "Use spark.createDataFrame, or predict_instances for a few rows."
        )
    return df


def _shape(port: dict[str, Any]) -> str:
    shape = port["shape"]
    if shape is None:
        return "unknown rank"
    return "[" + ", ".join("?" if size in (None, -1) else str(size) for size in shape) + "]"


def _html_row(tag: str, *cells: object) -> str:
    return "<tr>" + "".join(f"<{tag}>{html.escape(str(c))}</{tag}>" for c in cells) + "</tr>"
