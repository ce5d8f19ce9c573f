"""Compares an export's results with those of the model's own `predict`."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping
from typing import Any

import numpy as np

# As a share of an output's largest value. Rounding stays well below it on a CPU, in float32.
TOLERANCE = 1e-3
_NOISE = 1e-6
# A random output with few values may repeat itself by chance.
_REPEATS = 20


def flat(outputs: Any, first: int = 0) -> dict[str, Any]:
    """A signature's outputs cannot nest, so each is named by its path, counting from `first`."""

    def leaves(value: Any, path: tuple[Any, ...]) -> Iterator[tuple[str, Any]]:
        if isinstance(value, (Mapping, list, tuple)):
            items = value.items() if isinstance(value, Mapping) else enumerate(value, first)
            for key, inner in items:
                yield from leaves(inner, (*path, key))
        elif value is not None:
            yield "_".join(map(str, path)), value

    if isinstance(outputs, Mapping):
        return dict(leaves(outputs, ()))
    return dict(leaves(outputs if isinstance(outputs, (list, tuple)) else [outputs], ("output",)))


def difference(
    expected: Any,
    found: Mapping[str, Any],
    predict_again: Callable[[], Any] | None,
    tolerance: float = TOLERANCE,
    ties: float = 0.5,
) -> str | None:
    """Words for an output of `predict` that is none of the export's outputs, if there is one.

    With `predict_again`, chance is excused: an output that it does not repeat, and the share
    `ties` of the rows, in which rounding may have decided a tie.
    """
    excused = ties if predict_again else 0.0
    missing = {
        name: values
        for name, values in flat(expected).items()
        if all(share_that_differs(values, each, tolerance) > excused for each in found.values())
    }
    for _ in range(_REPEATS):
        if not missing or predict_again is None:
            break
        again = flat(predict_again())
        missing = {
            name: values
            for name, values in missing.items()
            if share_that_differs(values, again.get(name), tolerance) == 0
        }
    for name, values in missing.items():
        ours = found.get(name, next(iter(found.values())))
        return f"predict gives {_shown(values)} as {name}, and the export {_shown(ours)}"
    return None


def share_that_differs(expected: Any, found: Any, tolerance: float = TOLERANCE) -> float:
    """The share of the rows in which two outputs differ. Axes of size 1 do not count."""
    expected, found = _array(expected), _array(found)
    if expected.squeeze().shape != found.squeeze().shape:
        return 1.0
    if expected.size == 0:
        return 0.0
    found = found.reshape(expected.shape)
    kinds = {expected.dtype.kind, found.dtype.kind}
    if "O" in kinds or kinds <= set("biu"):
        same = expected.astype(object) == found.astype(object)
    else:
        expected, found = expected.astype(complex), found.astype(complex)
        largest = np.abs(expected[np.isfinite(expected)]).max(initial=0)
        same = np.isclose(found, expected, 0, tolerance * largest + _NOISE, equal_nan=True)
    return float(1 - same.reshape(len(expected), -1).all(axis=1).mean())


def _array(output: Any) -> Any:
    """The values of a dense, ragged or sparse output, with text as bytes."""
    if hasattr(output, "dense_shape"):
        output = output.values
    array = np.atleast_1d(np.asarray(getattr(output, "flat_values", output)))
    if array.dtype.kind not in "OSU":
        return array
    items = [each.encode() if isinstance(each, str) else each for each in array.ravel().tolist()]
    return np.array(items, object).reshape(array.shape)


def _shown(output: Any) -> str:
    array = _array(output)
    first = ", ".join(
        f"{each:.4g}" if isinstance(each, float) else repr(each)
        for each in array.ravel()[:3].tolist()
    )
    return f"{first}{', ...' if array.size > 3 else ''} in the shape {list(array.shape)}"
