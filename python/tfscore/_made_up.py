"""Makes up rows for a model of which only the types and shapes of the inputs are known."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf


class _Style(NamedTuple):
    unknown_size: int
    low: int
    high: int
    texts: tuple[str, ...]


_WORDS = "The quick brown fox.", "a", " GOOD film, naïve  plot! ", "no 2", "the end"
# A float may be an id too, so these styles keep to ids that any vocabulary has.
_CAUTIOUS = (
    _Style(32, 0, 2, _WORDS),
    _Style(4, 0, 2, ("1", "0", "1")),
    _Style(224, 0, 2, _WORDS),
    _Style(8, 1, 1, ("1",)),
    _Style(8, 0, 0, ("",)),
)
# These reach what small numbers leave alone, such as a clip or the scaling of pixels.
_RANGES = (-3, 3), (0, 256), (-1000, 1000)
_MOST_ELEMENTS = 1 << 26


class Sample(NamedTuple):
    """Nested arrays, and what a model gave for them."""

    rows: Any
    results: Any


def samples(specs: Any, count: int, run: Callable[[Any], Any], *, widely: bool) -> list[Sample]:
    """The first batch of `count` rows that `run` accepts; `widely` adds some of larger numbers."""

    def accepted(styles: Any) -> Iterator[tuple[_Style, Sample]]:
        for style in styles:
            try:
                rows = _batch(specs, count, style)
                sample = Sample(rows, run(rows))
            except Exception:  # A model may reject rows in any way.
                continue
            yield style, sample

    for style, first in accepted(_CAUTIOUS):
        wider = [style._replace(low=low, high=high) for low, high in _RANGES if widely]
        return [first, *(sample for _, sample in accepted(wider))]
    return []


def _batch(specs: Any, count: int, style: _Style) -> Any:
    random = np.random.default_rng(0)

    def values(spec: Any) -> Any:
        if not isinstance(spec, tf.TensorSpec):
            raise TypeError("Sparse and ragged rows are not made up.")
        sizes = [None, None] if spec.shape.rank is None else spec.shape.as_list()
        unknown = [count, *[style.unknown_size] * len(sizes)]
        shape = [guess if size is None else size for size, guess in zip(sizes, unknown)]
        if np.prod(shape) > _MOST_ELEMENTS:
            raise ValueError("The batch would take too much memory.")
        if spec.dtype == tf.string:
            return np.resize(np.array(style.texts, object), shape)
        numbers = np.asarray(random.uniform(style.low, style.high, shape), np.float32)
        if not (spec.dtype.is_floating or spec.dtype.is_complex):
            numbers = np.asarray(numbers, np.int64)
        return numbers.astype(spec.dtype.as_numpy_dtype)

    return tf.nest.map_structure(values, specs)
