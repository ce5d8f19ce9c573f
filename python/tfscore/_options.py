"""Turns Python's values into the JSON of options. The JVM and Rust judge what they mean."""

from __future__ import annotations

import json
import operator
import os
from collections.abc import Callable, Iterable, Mapping
from typing import Any, Union

from tfscore._errors import TfScoreError

PathLike = Union[str, "os.PathLike[str]"]
Specs = Union[Mapping[str, str], Iterable[tuple[str, str]]]
Names = Union[str, Iterable[str]]
Paths = Union[PathLike, Iterable[PathLike]]


def encode(**options: Any) -> dict[str, Any]:
    """The options that were given, as JSON values."""
    return {name: convert(name, value) for name, value in options.items() if value is not None}


def convert(name: str, value: Any) -> Any:
    """One argument as a JSON value."""
    converter, expected = _KINDS.get(name, (_text, "a string"))
    try:
        return converter(value)
    except (TypeError, ValueError, AttributeError):
        raise TfScoreError(f"{name} is {value!r}; expected {expected}") from None


def _text(value: Any) -> str:
    text = os.fspath(value)
    if not isinstance(text, str):
        raise TypeError
    return text


def _flag(value: Any) -> bool:
    if value not in (True, False):
        raise ValueError
    return bool(value)


def _texts(value: Any) -> list[str]:
    return [_text(each) for each in ([value] if isinstance(value, (str, os.PathLike)) else value)]


def _pairs(value: Any) -> list[list[str]]:
    pairs = [_texts(pair) for pair in (value.items() if isinstance(value, Mapping) else value)]
    if any(len(pair) != 2 for pair in pairs):
        raise ValueError
    return pairs


def _string_map(value: Any) -> dict[str, str]:
    return {
        _text(key): json.dumps(each) if isinstance(each, (bool, int, float)) else _text(each)
        for key, each in value.items()
    }


def _schema(value: Any) -> str:
    return str(value.json()) if hasattr(value, "json") else _text(value)


_KINDS: dict[str, tuple[Callable[[Any], Any], str]] = {
    "allow_random": (_flag, "True or False"),
    "feed": (_pairs, 'a dict such as {"input": "column"}'),
    "fetch": (_pairs, 'a dict such as {"column": "output"}'),
    "schema": (_schema, "a StructType, a DDL string or a metadata file's path"),
    **dict.fromkeys(["keep", "partition_by"], (_texts, "a name or a list of names")),
    "tags": (lambda value: [] if value == "" else _texts(value), "a name or a list of names"),
    **dict.fromkeys(["inputs", "op_libraries"], (_texts, "a path or a list of paths")),
    **dict.fromkeys(
        ["batch_size", "max_errors", "shards", "version"], (operator.index, "a whole number")
    ),
    **dict.fromkeys(
        ["input_options", "output_options", "layout_options"],
        (_string_map, "a dict of strings, numbers and booleans"),
    ),
}
