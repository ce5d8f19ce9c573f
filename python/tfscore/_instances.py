"""The JSON form of the rows of `predict_instances`. Bytes, NaN and arrays of floats are tagged."""

from __future__ import annotations

import array
import base64
import json
import math
from collections.abc import Callable, Mapping
from typing import Any

from tfscore._errors import TfScoreError

_AS_THEY_ARE = frozenset([str, int, bool, type(None)])
# A Spark Connect server refuses a string of millions of characters.
_MOST_PACKED = 200_000


def encode(value: Any) -> Any:
    """A Python or NumPy value as a JSON value."""
    kind = type(value)
    if kind in _AS_THEY_ARE:
        return value
    if kind is float:
        return value if math.isfinite(value) else {"tfscore.float": json.dumps(value)}
    if kind is dict:
        return {key: encode(each) for key, each in value.items()}
    if kind is list:
        kinds = set(map(type, value))
        if kinds == {float} and len(value) <= _MOST_PACKED:
            return _packed(array.array("d", value).tobytes(), [len(value)])
        return value if kinds <= _AS_THEY_ARE else [encode(each) for each in value]
    # Its subclasses have more than their values, such as a mask.
    if kind.__name__ == "ndarray" and value.ndim and value.size:
        if value.dtype.kind in "biuU":
            return value.tolist()
        if value.dtype.kind == "f" and value.size <= _MOST_PACKED:
            return _packed(value.astype("<f8").tobytes(), value.shape)
        return [encode(each) for each in value]
    return _encode_other(value)


def _packed(doubles: bytes, shape: Any) -> Any:
    """Python takes far longer to write a float as text than a small model takes to score it."""
    return {"tfscore.doubles": base64.b64encode(doubles).decode("ascii"), "shape": shape}


def _encode_other(value: Any) -> Any:
    if isinstance(value, (bytes, bytearray)):
        return {"b64": base64.b64encode(value).decode("ascii")}
    # NumPy's long double gives itself.
    if hasattr(value, "tolist") and type(plain := value.tolist()) is not type(value):
        return encode(plain)
    if isinstance(value, (str, int)):
        return value
    if isinstance(value, float):
        return encode(float(value))
    if hasattr(value, "asDict"):
        return encode(value.asDict())
    if isinstance(value, Mapping):
        return encode(dict(value))
    if isinstance(value, (list, tuple)):
        return encode(list(value))
    raise TfScoreError(
        f"An instance holds a {type(value).__name__}; "
        "expected numbers, strings, bytes, lists, dicts or NumPy arrays"
    )


def decoder(spark_type: Any) -> Callable[[Any], Any]:
    """Turns a JSON value into a Python value, by the JSON of its Spark type."""
    present = _decoder_of_present(spark_type)
    return lambda value: None if value is None else present(value)


def _decoder_of_present(spark_type: Any) -> Callable[[Any], Any]:
    if spark_type in ("float", "double"):
        return float
    if spark_type == "binary":
        return lambda value: base64.b64decode(value["b64"])
    if isinstance(spark_type, str):
        return lambda value: value
    if spark_type["type"] == "array":
        item = _decoder_of_present(spark_type["elementType"])
        return lambda value: [None if each is None else item(each) for each in value]
    if spark_type["type"] == "udt":
        return _decoder_of_present(spark_type["sqlType"])
    fields = [(field["name"], decoder(field["type"])) for field in spark_type["fields"]]
    return lambda value: {name: read(value.get(name)) for name, read in fields}
