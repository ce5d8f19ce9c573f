"""Exports a Keras model as `model.predict` runs it, and checks the export against that."""

from __future__ import annotations

import contextlib
import functools
import importlib
import io
import re
from collections import Counter
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import tensorflow as tf

from tfscore import _comparison, _keras_inputs, _made_up, _predict, _saved_model
from tfscore._errors import TfScoreError, cause
from tfscore._made_up import Sample

_TENSOR_OPS = "Write call and predict_step in tensor ops alone, and let call take `training`."
_NO_PREPROCESSOR = (
    "Set model.preprocessor = None, pass the model to tfscore.from_keras, and feed it what the "
    "preprocessor gives."
)
_STATE_TYPES = (
    "State each input's type: `i = keras.Input(shape, dtype=..., name=...)`, or a dict or list of "
    "those, and use `keras.Model(i, model(i))`."
)
# Any change of type adds or removes these.
_CONVERSIONS = "Cast", "Const", "Identity"
# These give something else for the same number in another type.
_READERS_OF_TYPES = "AsString", "StringFormat", "Bitcast"
# These wrap around or round down on the whole numbers that are made up.
_INEXACT = {
    tf.uint8: ("Mean", "AddV2", "AddN", "Sub", "Mul", "Neg", "Square", "Sum", "Prod", "Cumsum"),
    tf.int64: ("Mean",),
}


class _Trace(NamedTuple):
    """A model's prediction as a concrete function, and a way to write it to a folder."""

    function: Any
    write: Callable[[str], None]


def export(
    model: Any, folder: str, *, names_from_keys: bool = False, widely: bool = False
) -> list[Sample]:
    """Writes a SavedModel whose `serving_default` has the names of Keras's own export.

    With `names_from_keys`, a Keras 3 model that takes a dict has its keys as its inputs' names.
    Returns the made-up rows that it was checked on, with its results; `widely` asks for more.
    """
    trace, samples = _choose(model, names_from_keys, widely or _predict.is_own(model))
    _predict.require_rows(model, samples)
    if _keras_inputs.has_unknown_types(model) and not _keras_inputs.has_preprocessor(model):
        _refuse_ambiguous_types(model, list(trace.function.structured_input_signature[0]))
    try:
        trace.write(folder)
    except (AssertionError, TypeError, ValueError) as error:
        raise _untraceable(model, error) from None
    results = _saved_model.run(folder, trace.function, [sample.rows for sample in samples])
    with _predict.leaving_unchanged(model, trace.function.variables):
        for (rows, expected), found in zip(samples, results):
            _predict.check(model, rows, expected, found, _cure(model))
    return [Sample(sample.rows, found) for sample, found in zip(samples, results)]


def _choose(model: Any, names_from_keys: bool, widely: bool) -> tuple[_Trace, list[Sample]]:
    """The first way to call the model for which `predict` takes made-up rows, and its results."""
    choices = _keras_inputs.choices(model)
    # A model that needs the batch size of its first call must show that by failing on another.
    count = 5 if _keras_inputs.batch_size(choices[-1]) == 3 else 3
    traces, errors = [], []
    for arguments in choices:
        try:
            trace = _trace(model, arguments, names_from_keys)
        except Exception as error:  # It comes from the model's own code.
            errors.append(error)
            continue
        if _keras_inputs.has_unknown_types(model) and _casts_text(trace.function):
            errors.append(TypeError("With one type for all inputs, it mixes up text and numbers."))
            continue
        traces.append(trace)
        if len(arguments) > 1:  # `predict` passes only one.
            break
        with _predict.leaving_unchanged(model, trace.function.variables):
            run = functools.partial(_predict.predict, model)
            if samples := _made_up.samples(arguments[0], count, run, widely=widely):
                return trace, samples
    if not traces:
        raise _untraceable(model, errors[0])
    if _keras_inputs.has_preprocessor(model):
        raise TfScoreError(
            f"The preprocessor of the Keras model '{model.name}' takes neither made-up images nor "
            f"texts, so it cannot be exported. {_NO_PREPROCESSOR}"
        )
    return traces[0], []


def _refuse_ambiguous_types(model: Any, guess: list[Any]) -> None:
    """Refuses a model that takes integers too, and treats them otherwise than the guessed type.

    Other results alone do not show that, since ordinary code wraps around or rounds down on
    integers. So the ops must differ too, and none of them may be inexact in that type.
    """
    dtypes = {spec.dtype for spec in tf.nest.flatten(guess)}
    if tf.string in dtypes:
        return
    guessed = _function(model, guess)
    for dtype in (each for each in _INEXACT if each not in dtypes):
        for specs, other in _on_integers(model, guess, dtype):
            if _steps(other) == _steps(guessed) or _is_inexact(other, dtype):
                continue
            if _differ(model, guessed, guess, other, specs):
                raise TfScoreError(
                    f"The Keras model '{model.name}' does not record the types of its inputs, and "
                    f"gives other results for {dtype.name} than for the same numbers as "
                    f"{dtypes.pop().name}. {_STATE_TYPES}"
                )


def _function(model: Any, specs: list[Any]) -> Any:
    function = tf.function(lambda *args: _comparison.flat(_results(model, args)), autograph=False)
    return function.get_concrete_function(*specs)


def _on_integers(model: Any, guess: list[Any], dtype: Any) -> Iterator[tuple[list[Any], Any]]:
    """Specs and a function with all inputs in that type, or else with each one that can have it."""
    count = len(tf.nest.flatten(guess))
    for only in [None, *(range(count) if count > 1 else [])]:
        specs = _keras_inputs.retyped(guess, dtype, only)
        try:
            function = _function(model, specs)
        except Exception:  # A model may reject a type in any way.
            continue
        yield specs, function
        if only is None:
            return


def _differ(model: Any, guessed: Any, guess: list[Any], other: Any, specs: list[Any]) -> bool:
    """Whether two functions give other results for the same made-up numbers, and not by chance."""

    def call(function: Any, types: list[Any], rows: Any) -> Any:
        with _predict.restoring(function.variables):
            tensors = tf.nest.map_structure(lambda x, spec: tf.cast(x, spec.dtype), rows, types)
            return function(*tensors)

    def run(rows: Any) -> bool:
        found = call(other, specs, rows)
        again = functools.partial(call, guessed, guess, rows)
        return bool(
            _comparison.difference(again(), found, again, _predict.tolerance(model), ties=0)
        )

    return any(sample.results for sample in _made_up.samples(specs, 5, run, widely=True))


def _nodes(function: Any) -> list[Any]:
    graph = function.graph.as_graph_def()
    return [*graph.node, *(node for inner in graph.library.function for node in inner.node_def)]


def _steps(function: Any) -> Counter[tuple[str, str]]:
    """A function's ops, leaving out their types where those only limit range and precision."""
    return Counter(
        (node.op, str(node.attr["T"]) if node.op in _READERS_OF_TYPES else "")
        for node in _nodes(function)
        if node.op not in _CONVERSIONS
    )


def _is_inexact(function: Any, dtype: Any) -> bool:
    nodes = _nodes(function)
    return any(node.op in _INEXACT[dtype] and node.attr["T"].type == dtype for node in nodes)


def _casts_text(function: Any) -> bool:
    """TensorFlow traces a cast between text and numbers, and can never run it."""
    casts = [node.attr for node in _nodes(function) if node.op == "Cast"]
    return any(
        (cast["SrcT"].type == tf.string) != (cast["DstT"].type == tf.string) for cast in casts
    )


def _untraceable(model: Any, error: Exception) -> TfScoreError:
    return TfScoreError(
        f"TensorFlow cannot make a graph of the Keras model '{model.name}': {cause(error)} "
        f"{_cure(model)}"
    )


def _cure(model: Any) -> str:
    if _keras_inputs.has_preprocessor(model):
        return _NO_PREPROCESSOR
    if _keras_inputs.has_unknown_types(model):
        return f"{_STATE_TYPES} {_TENSOR_OPS}"
    return f"{_TENSOR_OPS} Give the model keras.Input layers of the right types."


def _trace(model: Any, arguments: list[Any], names_from_keys: bool) -> _Trace:
    if isinstance(model, tf.Module):
        return _trace_keras_2(model, arguments)
    if names_from_keys:
        arguments = [*map(_keras_inputs.keyed, arguments)]

    def serve(*args: Any) -> Any:
        results = _results(model, args)
        return _comparison.flat(results) if tf.nest.is_nested(results) else results

    return _trace_in_archive(importlib.import_module("keras"), model, serve, arguments)


def _trace_keras_2(model: Any, arguments: list[Any]) -> _Trace:
    def serve(*args: Any) -> Any:
        results = _results(model, args)
        if _has_own_predict_step(model):
            return _comparison.flat(results)
        if model.output_names:
            return dict(zip(model.output_names, tf.nest.flatten(results)))
        return _comparison.flat(results, first=1)

    if _keras_inputs.batch_size(arguments) and not getattr(model.call, "input_signature", None):
        # Saving the model itself would trace each layer for a batch of any size.
        base = next(kind for kind in reversed(type(model).__mro__) if kind.__name__ == "Layer")
        keras = importlib.import_module(base.__module__.partition(".")[0])
        return _trace_in_archive(keras, model, serve, arguments)
    function = tf.function(serve).get_concrete_function(*arguments)
    signature = function if _has_own_predict_step(model) else None  # The default has Keras's names.
    return _Trace(function, lambda folder: tf.saved_model.save(model, folder, signature))


def _trace_in_archive(keras: Any, model: Any, serve: Any, arguments: list[Any]) -> _Trace:
    archive = keras.export.ExportArchive()
    archive.track(model)
    # Keras gives up its own search for lookup tables at a subclass that takes no floats.
    for held in (each for layer in model._flatten_layers() for each in vars(layer).values()):
        if isinstance(held, tf.saved_model.experimental.TrackableResource):
            archive.track(held)
    function = tf.function(serve, arguments, autograph=isinstance(model, tf.Module))
    concrete = function.get_concrete_function()
    archive.add_endpoint("serve", function)

    def write(folder: str) -> None:
        with contextlib.redirect_stdout(io.StringIO()):
            archive.write_out(folder)

    return _Trace(concrete, write)


def _results(model: Any, args: tuple[Any, ...]) -> Any:
    """`model.export` leaves `training` unset, which the random image layers take for True."""
    if _keras_inputs.has_preprocessor(model):
        prepared = model.preprocess_samples(*args)
        args = (prepared[0] if isinstance(prepared, tuple) else prepared,)  # The rest are labels.
    if len(args) > 1 or not _has_own_predict_step(model):
        return model(*args, training=False)
    # As `predict` packs a batch, so that several inputs are not taken for inputs and labels.
    return model.predict_step(args if isinstance(args[0], (list, tuple)) else args[0])


def _has_own_predict_step(model: Any) -> bool:
    return not re.match(r"(tf_)?keras\.", getattr(model.predict_step, "__module__", None) or "")
