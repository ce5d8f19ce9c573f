"""Exports a SavedModel as MLflow runs it: by its `__call__`, whatever its signatures do."""

from __future__ import annotations

import functools
import shutil
from pathlib import Path
from typing import Any

import tensorflow as tf

from tfscore import _comparison, _made_up, _predict, _saved_model
from tfscore._errors import TfScoreError

_DEFAULT = "serving_default"
_ROWS = 3
_NAME_A_SIGNATURE = "To run one of its signatures instead, name it in `signature`."


def export(source: Path, folder: str) -> None:
    """Writes a copy whose `serving_default` is `__call__`, and which has the other signatures."""
    module = tf.saved_model.load(str(source))
    signatures = dict(module.signatures)
    default = next(iter(signatures.values())) if len(signatures) == 1 else signatures.get(_DEFAULT)
    call = _trace_call(module, source, default)
    if call is None:  # MLflow cannot run it, so its signatures are all that it means.
        shutil.copytree(source, folder, copy_function=shutil.copyfile, dirs_exist_ok=True)
        return
    (specs,), _ = call.structured_input_signature

    def predict(rows: Any) -> Any:
        return module(tf.nest.map_structure(tf.constant, rows))

    with _predict.restoring(call.variables):
        samples = _made_up.samples(specs, _ROWS, predict, widely=False)
    serve = _named_as(default, call, samples[0]) if default and samples else call
    tf.saved_model.save(module, folder, signatures={**signatures, _DEFAULT: serve})
    for (rows, expected), found in zip(
        samples, _saved_model.run(folder, serve, [each.rows for each in samples])
    ):
        if words := _comparison.difference(expected, found, functools.partial(predict, rows)):
            raise TfScoreError(
                f"Its export differs from MLflow's predict: on made-up rows, {words}. "
                f"{_NAME_A_SIGNATURE}"
            )


def _trace_call(module: Any, source: Path, default: Any) -> Any:
    """`__call__` as a concrete function, or None if there is only a signature to run."""
    serve = tf.function(lambda rows: _comparison.flat(module(rows)))

    def trace(specs: Any) -> Any:
        try:
            return serve.get_concrete_function(specs)
        except (TypeError, ValueError):  # No saved trace takes these.
            return None

    # The signature's own input comes first, so that its name stays.
    inputs = list(default.structured_input_signature[1].values()) if default else []
    if len(inputs) == 1 and (call := trace(inputs[0])):
        return call
    if (source / "keras_metadata.pb").is_file():  # MLflow passes a Keras model several inputs too.
        inference = getattr(module, "_default_save_signature", None)
        if inference and (call := trace(inference.structured_input_signature[0][0])):
            return call
    traces = getattr(getattr(module, "__call__", None), "concrete_functions", [])  # noqa: B004
    flat = [tf.nest.flatten(each.structured_input_signature) for each in traces]
    tensors = [[each for each in one if isinstance(each, tf.TensorSpec)] for one in flat]
    specs = [found[0] for found in tensors if len(found) == 1 and trace(found[0])]
    specs = [spec for spec in specs if spec.shape.rank != 0] or specs
    if not specs and module.signatures:
        return None
    if len({(spec.dtype, str(spec.shape[1:])) for spec in specs}) != 1:
        cure = (
            _NAME_A_SIGNATURE
            if module.signatures
            else 'Or log it with saved_model_kwargs={"signatures": ...}.'
        )
        raise TfScoreError(
            "Its __call__, which MLflow runs, was not traced for just one kind of tensor. "
            f"Give __call__ an input_signature. {cure}"
        )
    # Any number of rows if a trace takes that; else the fewest, since calls are filled up to it.
    return trace(min(specs, key=lambda each: each.shape[:1].num_elements() or 0))


def _named_as(signature: Any, call: Any, sample: _made_up.Sample) -> Any:
    """`call` with the signature's outputs, if the signature gives all that `call` gives.

    The values still come from `call`, since the two may differ on other rows.
    """
    keys = _saved_model.input_keys(call)

    def signed(rows: Any) -> Any:
        return signature(**dict(zip(keys, tf.nest.flatten(rows))))

    try:
        with _predict.restoring(signature.variables):
            theirs = signed(tf.nest.map_structure(tf.constant, sample.rows))
    except (TypeError, ValueError, tf.errors.OpError):  # It has other inputs.
        return call
    sources: dict[str, str] = {}
    for name, values in _comparison.flat(sample.results).items():
        same = [
            key
            for key in theirs
            if key not in sources and _comparison.share_that_differs(values, theirs[key]) == 0
        ]
        if not same:
            return call
        sources[name if name in same else same[0]] = name

    def serve(rows: Any) -> Any:
        ours = call(rows)
        others = signed(rows) if len(theirs) > len(sources) else {}
        return {**others, **{key: ours[name] for key, name in sources.items()}}

    return tf.function(serve).get_concrete_function(*call.structured_input_signature[0])
