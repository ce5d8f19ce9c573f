"""What is timed. Each feature changes one step of a job that scores arrays from Parquet."""

import dataclasses
from collections.abc import Callable, Mapping

import numpy as np
import pyarrow as pa

from benchmarks.sweep import plain, rows
from benchmarks.sweep.models import SIDE, STEPS, VOCABULARY, WIDTH


@dataclasses.dataclass(frozen=True)
class Feature:
    name: str
    # Its place in the table.
    group: str
    plain: Callable = plain.numbers
    model: str = "numbers"
    columns: Callable = rows.numbers
    # The rows of the large input.
    count: int = 600_000
    feed: Mapping | str | None = None
    fetch: str = "output_0"
    on_error: str = "fail"
    source: str = "parquet"
    # Whether the types of a CSV or JSON source are left for its reader to find.
    is_inferred: bool = False
    sink: str = "parquet"
    compression: str | None = None
    # Which of the input and the result is an ML vector.
    vector: str | None = None

    @property
    def title(self):
        return f"{self.group}: {self.name}"

    def options(self):
        feed = {"x": self.feed} if isinstance(self.feed, str) else self.feed
        errors = {} if self.on_error == "fail" else {"on_error": self.on_error, "max_errors": -1}
        return {**({"feed": feed} if feed else {}), "fetch": {"y": self.fetch}, **errors}


def group(name, **shared):
    return lambda title, *given, **named: Feature(title, name, *given, **{**shared, **named})


source, feed, fetch, sink, errors = map(group, ["Source", "Feed", "Fetch", "Sink", "Bad rows"])
photo = group("Feed", model="pixels", columns=rows.photos, count=2000)
from_ids = {"columns": rows.id_lists, "count": 200_000}
IDS = {
    "input_ids": f"pad(truncate(ids, {plain.LENGTH}), 0, {plain.LENGTH})",
    "attention_mask": f"mask(truncate(ids, {plain.LENGTH}), {plain.LENGTH})",
}
CONCAT = f"concat({', '.join(f'c{index}' for index in range(WIDTH))})"
SPARSE = f"sparse(ids, weights, {VOCABULARY})"
POOL, RESIZE = "mean_pool(output_0)", "resize(decode_image(content))"
LABELS = ", ".join(f'"{name}"' for name in plain.NAMES)

ALL = [
    source("Parquet"),
    source("ORC", source="orc"),
    source("TFRecord", source="tfrecord"),
    source("TFRecord, gzip", source="tfrecord", compression="gzip"),
    source("JSON", source="json", count=150_000),
    source("CSV", plain.joined, columns=rows.scalars, feed=CONCAT, source="csv", count=150_000),
    source("JSON, no schema", source="json", count=150_000, is_inferred=True),
    source(
        "CSV, no schema",
        plain.joined,
        "numbers",
        rows.scalars,
        150_000,
        CONCAT,
        source="csv",
        is_inferred=True,
    ),
    source("text", plain.of_text, "words", rows.texts, 150_000, source="text", feed="value"),
    source(
        "photos",
        plain.of_photos(plain.resized),
        "pixels",
        rows.photos,
        2000,
        RESIZE,
        source="binaryFile",
    ),
    feed("columns by name", plain.by_name, "columns", rows.customers),
    feed("strings", plain.of_text, "words", rows.texts, 150_000, "text"),
    feed("concat", plain.joined, columns=rows.scalars, feed=CONCAT),
    feed("stack", plain.stacked, "steps", rows.series, 200_000, "stack(a, b, c)"),
    feed("reshape", plain.reshaped, "steps", rows.flat_series, 200_000, f"reshape(x, {STEPS}, 3)"),
    feed("cast, normalize", plain.normalized, columns=rows.doubles, feed="normalize(x, 0.5, 2)"),
    feed(
        "coalesce", plain.with_defaults, columns=rows.some_null, feed=f"coalesce(x, {[0] * WIDTH})"
    ),
    feed("ML vector", columns=rows.doubles, vector="input"),
    feed("decode_raw", plain.from_bytes, columns=rows.raw, feed="decode_raw(x)"),
    feed(
        "decode_base64",
        plain.from_base64,
        columns=rows.in_base64,
        feed="decode_raw(decode_base64(x))",
    ),
    feed(
        "tensor_proto",
        plain.from_protos,
        columns=rows.tensor_protos,
        feed="tensor_proto(x)",
        count=300_000,
    ),
    feed("example", plain.examples, "examples", count=200_000, feed={"examples": "example(x)"}),
    feed(
        "sparse",
        plain.sparse,
        "sparse",
        feed={
            key: f"{part}({SPARSE})"
            for key, part in [("indices",) * 2, ("values",) * 2, ("shape", "dense_shape")]
        },
        **from_ids,
    ),
    feed(
        "ragged",
        plain.ragged,
        "ragged",
        feed={"values": "values(ids)", "splits": "row_splits(ids)"},
        **from_ids,
    ),
    feed(
        "unbatched",
        plain.one_by_one,
        "one row",
        rows.id_lists,
        10_000,
        "unbatched(ids)",
        "unbatched(output_0)",
    ),
    feed("pad, mask, mean_pool", plain.padded, "tokens", feed=IDS, fetch=POOL, **from_ids),
    feed(
        "tokenize",
        plain.tokenized,
        "tokens",
        rows.texts,
        30_000,
        {"input_ids": f"tokenize(text, {plain.WINDOW})"},
        POOL,
    ),
    feed(
        "chunks",
        plain.chunked,
        "tokens",
        rows.documents,
        2000,
        {"input_ids": f"chunks(text, {plain.WINDOW}, {plain.OVERLAP})"},
        POOL,
    ),
    photo("JPEG, resize", plain.of_photos(plain.resized), feed=RESIZE),
    photo(
        "PNG, resize",
        plain.of_photos(plain.resized),
        feed=RESIZE,
        columns=rows.drawings,
        count=1000,
    ),
    photo(
        "resample, crop, bgr",
        plain.of_photos(plain.cropped),
        feed=f"bgr(center_crop(resample(decode_image(content), 72), {SIDE}))",
    ),
    photo("preprocess", plain.of_photos(plain.preprocessed), feed="preprocess(content)"),
    fetch("argmax", plain.after(lambda y: y.argmax(1)), fetch="argmax(output_0)"),
    fetch("softmax", plain.after(plain.softmax), fetch="softmax(output_0)"),
    fetch("sigmoid", plain.after(lambda y: 1 / (1 + np.exp(-y))), fetch="sigmoid(output_0)"),
    fetch("top_k", plain.after(plain.top_three), fetch="top_k(output_0, 3)"),
    fetch(
        "l2_normalize",
        plain.after(lambda y: y / np.linalg.norm(y, axis=1, keepdims=True)),
        fetch="l2_normalize(output_0)",
    ),
    fetch(
        "label",
        plain.after(lambda y: pa.array(plain.NAMES).take(y.argmax(1))),
        fetch=f"label(argmax(output_0), [{LABELS}])",
    ),
    fetch("at", plain.first_token, "tokens", feed=IDS, fetch="at(output_0, 0)", **from_ids),
    fetch("vector", fetch="vector(output_0)", vector="result"),
    fetch(
        "tensor_proto", plain.after(plain.as_protos), fetch="tensor_proto(output_0)", count=150_000
    ),
    fetch("strings", plain.of_text, "texts", rows.texts, feed="text"),
    *(
        sink(name, sink=name.lower(), count=300_000)
        for name in ["JSON", "CSV", "text", "Avro", "TFRecord"]
    ),
    sink("JSON, gzip", sink="json", compression="gzip", count=300_000),
    errors("nulls", plain.whole_rows, columns=rows.some_null),
    *(
        errors(f"{mode}, wrong length", plain.whole_rows, columns=rows.some_short, on_error=mode)
        for mode in ["keep", "skip"]
    ),
    *(
        errors(f"{mode}, model rejects", plain.halving, "lookup", rows.some_unknown, on_error=mode)
        for mode in ["keep", "skip"]
    ),
]
FEATURES = {feature.title: feature for feature in ALL}
