"""The JSON form of the rows of `predict_instances`: bytes and NaN are tagged objects."""

from __future__ import annotations

import base64
import json
import math
from collections.abc import Mapping
from typing import Any

from tfscore._errors import TfScoreError


def encode(value: Any) -> Any:
    """A Python or NumPy value as a JSON value."""
    if hasattr(value, "tolist"):
        value = value.tolist()
    if isinstance(value, float) and not math.isfinite(value):
        return {"tfscore.float": json.dumps(value)}
    if value is None or isinstance(value, (str, int, float)):
        return value
    if isinstance(value, (bytes, bytearray)):
        return {"b64": base64.b64encode(value).decode("ascii")}
    if hasattr(value, "asDict"):
        value = value.asDict()
    if isinstance(value, Mapping):
        return {key: encode(each) for key, each in value.items()}
    if isinstance(value, (list, tuple)):
        return [encode(each) for each in value]
    raise TfScoreError(
        f"An instance holds a {type(value).__name__}; "
        "expected numbers, strings, bytes, lists, dicts or NumPy arrays"
    )


def decode(value: Any, spark_type: Any) -> Any:
    """A JSON value as a Python value, by the JSON of its Spark type."""
    if value is None:
        return None
    if spark_type in ("float", "double"):
        return float(value)
    if spark_type == "binary":
        return base64.b64decode(value["b64"])
    if isinstance(spark_type, str):
        return value
    if spark_type["type"] == "array":
        return [decode(each, spark_type["elementType"]) for each in value]
    if spark_type["type"] == "udt":
        return decode(value, spark_type["sqlType"])
    return {
        field["name"]: decode(value.get(field["name"]), field["type"])
        for field in spark_type["fields"]
    }
