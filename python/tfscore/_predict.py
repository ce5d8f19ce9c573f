"""Runs a Keras model's own `predict`, on any backend, as the reference for its export."""

from __future__ import annotations

import contextlib
import inspect
import io
import random
import re
import sys
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

import numpy as np

from tfscore import _comparison
from tfscore._errors import TfScoreError

# `predict` replaces these, and would take a function that was traced before the model changed.
_ATTRIBUTES = "predict_function", "history"
_TOLERANCE_ON_ACCELERATOR, _TOLERANCE_IN_FEW_BITS = 2e-2, 1e-1
_OWN_PREDICT = (
    "Python code in predict cannot be exported. Move it to call or predict_step, in tensor ops, "
    "and remove your predict."
)


def predict(model: Any, rows: Any) -> Any:
    """The results for nested arrays, in one batch."""
    arrays = _comparison.flat(rows).values()
    if any(each.dtype == object for each in arrays):
        import tensorflow as tf

        rows = tf.nest.map_structure(tf.constant, rows)  # Keras 3 takes few arrays of text.
    parameters = inspect.signature(model.predict).parameters
    takes_any = any(each.kind == each.VAR_KEYWORD for each in parameters.values())
    options = {"batch_size": len(next(iter(arrays))), "verbose": 0}
    with contextlib.redirect_stdout(io.StringIO()):
        return model.predict(
            rows, **{k: v for k, v in options.items() if takes_any or k in parameters}
        )


def is_own(model: Any) -> bool:
    """Whether `predict` is other than that of Keras or KerasHub, and so may do anything."""
    methods = [model.predict, getattr(model, "make_predict_function", model.predict)]
    modules = [getattr(method, "__module__", None) or "" for method in methods]
    return not all(re.match(r"(tf_keras|keras|keras_hub|keras_nlp)\.", each) for each in modules)


def require_rows(model: Any, samples: list[Any]) -> None:
    """Refuses a model whose `predict` is its own, and took no made-up rows."""
    if not samples and is_own(model):
        raise TfScoreError(
            f"The Keras model '{model.name}' has a predict of its own, which takes no made-up "
            f"rows, so its export cannot be checked. {_OWN_PREDICT}"
        )


def check(model: Any, rows: Any, expected: Any, found: Mapping[str, Any], cure: str) -> None:
    """Refuses an export that gave `found` for `rows`, if that is not what `predict` gave."""
    again = None if is_own(model) else lambda: predict(model, _nudged(rows))
    if words := _comparison.difference(expected, found, again, tolerance(model)):
        raise TfScoreError(
            f"The export of the Keras model '{model.name}' differs from its predict: on made-up "
            f"rows, {words}. {_OWN_PREDICT if is_own(model) else cure}"
        )


def _nudged(rows: Any) -> Any:
    """Floats moved as rounding might move them, to show an output that rounding decides."""
    if isinstance(rows, Mapping):
        return {key: _nudged(inner) for key, inner in rows.items()}
    if isinstance(rows, (list, tuple)):
        return (list if isinstance(rows, list) else tuple)(map(_nudged, rows))
    return (rows * (1 + 1e-6)).astype(rows.dtype) if rows.dtype.kind == "f" else rows


def tolerance(model: Any) -> float:
    """How far rounding may move the model's results, as a share of the largest."""
    policies = [layer.dtype_policy.name for layer in model._flatten_layers()]
    if any(re.search("float16|float8|int[48]", name) for name in policies):
        return _TOLERANCE_IN_FEW_BITS
    return _TOLERANCE_ON_ACCELERATOR if _has_accelerator() else _comparison.TOLERANCE


def _has_accelerator() -> bool:
    """One may multiply float32 in fewer bits, as the export's CPU does not."""
    keras, tf = sys.modules.get("keras"), sys.modules.get("tensorflow")
    backend = keras.backend.backend() if keras else "tensorflow"
    if keras and backend == "torch":
        return bool(keras.ops.zeros(1).device.type != "cpu")
    if backend == "jax":
        return bool(sys.modules["jax"].default_backend() != "cpu")
    return bool(tf and tf.config.get_visible_devices("GPU"))


@contextlib.contextmanager
def leaving_unchanged(model: Any, variables: Iterable[Any]) -> Iterator[None]:
    """Puts back what `predict` changes, such as the states of recurrent layers and of seeds."""
    attributes = {name: getattr(model, name) for name in _ATTRIBUTES if hasattr(model, name)}
    seeds = random.getstate(), np.random.get_state()
    model.predict_function = None
    try:
        with restoring(variables):
            yield
    finally:
        random.setstate(seeds[0])
        np.random.set_state(seeds[1])
        for name, value in attributes.items():
            setattr(model, name, value)


@contextlib.contextmanager
def restoring(variables: Iterable[Any]) -> Iterator[None]:
    """Gives the variables their present values again at the end."""
    before = [(variable, np.array(variable.numpy())) for variable in variables]
    try:
        yield
    finally:
        for variable, value in before:
            if not np.array_equal(variable.numpy(), value):
                variable.assign(value)
