"""Works out what a Keras model's `predict` takes, as the specs of a signature."""

from __future__ import annotations

import re
from collections.abc import Mapping
from typing import Any

import tensorflow as tf

from tfscore._errors import TfScoreError

_AUTOMATIC_NAME = re.compile(r"(keras_tensor|input_layer|input|.*_input)(_\d+)?(CLONE)*")


def choices(model: Any) -> list[list[Any]]:
    """The ways to call the model, the best first. Each has nested specs for each argument."""
    if isinstance(model, tf.Module):
        return _choices(model, _keras_2(model))
    dtypes = [model.input_dtype, *(["int64", "string"] if has_unknown_types(model) else [])]
    return [each for dtype in dtypes for each in _choices(model, _keras_3(model, dtype))]


def _choices(model: Any, arguments: list[Any]) -> list[list[Any]]:
    if not arguments:
        raise TfScoreError(
            f"The inputs of the Keras model '{model.name}' are unknown; call it on a batch first."
        )
    loose = tf.nest.map_structure(_of_any_batch, arguments)
    if has_preprocessor(model):
        return [[specs] for specs in _unprocessed(model, loose[0])]
    if batch_size(arguments) is None:
        return [loose]
    is_stateful = any(getattr(layer, "stateful", False) for layer in model._flatten_layers())
    return [arguments] if is_stateful or _states_its_batch(model) else [loose, arguments]


def has_unknown_types(model: Any) -> bool:
    """A subclass of Keras 3 remembers the shapes of its first call, and not the types."""
    return not (isinstance(model, tf.Module) or getattr(model, "inputs", None))


def retyped(specs: Any, dtype: Any, only: int | None = None) -> Any:
    """Nested specs with another type: all of them, or the one at a place in their flat order."""
    flat = [
        tf.TensorSpec(spec.shape, dtype, spec.name) if only in (None, at) else spec
        for at, spec in enumerate(tf.nest.flatten(specs))
    ]
    return tf.nest.pack_sequence_as(specs, flat)


def batch_size(specs: Any) -> int | None:
    """The number of rows that nested specs are fixed to."""
    sizes = [spec.shape[0] for spec in tf.nest.flatten(specs) if spec.shape.rank]
    return next(filter(None, sizes), None)


def has_preprocessor(model: Any) -> bool:
    """Whether it is a KerasHub model whose `predict` prepares its inputs."""
    return hasattr(model, "preprocess_samples") and getattr(model, "preprocessor", ()) is not None


def keyed(specs: Any) -> Any:
    """A dict's specs under the names of its keys, if those can be names."""
    if not isinstance(specs, Mapping) or any(map(tf.nest.is_nested, specs.values())):
        return specs
    names = {key: re.sub(r"\W", "_", str(key), flags=re.ASCII) for key in specs}
    if len(set(names.values())) < len(names) or not all(map(str.isidentifier, names.values())):
        return specs
    return {key: tf.TensorSpec.from_spec(spec, names[key]) for key, spec in specs.items()}


def _states_its_batch(model: Any) -> bool:
    """A subclass, or a Sequential with no Input, merely has the size of its first call."""
    if not getattr(model, "inputs", None):
        return False
    is_sequential = any(kind.__name__ == "Sequential" for kind in type(model).__mro__)
    return not (is_sequential and _AUTOMATIC_NAME.fullmatch(model.inputs[0].name))


def _of_any_batch(spec: Any) -> Any:
    if not isinstance(spec, tf.TensorSpec) or not spec.shape.rank:
        return spec
    return tf.TensorSpec([None, *spec.shape[1:]], spec.dtype, spec.name)


def _keras_2(model: Any) -> list[Any]:
    if declared := getattr(model.call, "input_signature", None):
        return list(declared)
    arguments, _ = model.save_spec(dynamic_batch=False) or ([], {})
    return list(arguments)


def _keras_3(model: Any, dtype: str) -> list[Any]:
    import keras

    if getattr(model, "inputs", None):
        inputs = model.inputs[0] if isinstance(model, keras.Sequential) else model.input
        return [_specs(inputs, dtype)]
    # The shapes of the first call, even if the model's own build config is something else.
    built = keras.layers.Layer.get_build_config(model) or {}
    return [_specs(each, dtype) for each in (built.get("shapes_dict") or built).values()]


def _specs(value: Any, dtype: str) -> Any:
    """Specs for nested tensors or shapes."""
    if isinstance(value, Mapping):
        return {key: _specs(inner, dtype) for key, inner in value.items()}
    if not isinstance(value, (list, tuple)):
        return tf.TensorSpec(value.shape or [None], value.dtype, value.name)
    if all(size is None or isinstance(size, int) for size in value):
        return tf.TensorSpec(value or [None], dtype)
    specs = [_specs(inner, dtype) for inner in value]
    return tuple(specs) if isinstance(value, tuple) else specs


def _unprocessed(model: Any, processed: Any) -> list[Any]:
    """What a KerasHub preprocessor may take. It declares nothing, so each of these is tried."""
    preprocessor: Any = getattr(model, "preprocessor", None)

    def text(name: str) -> Any:
        return tf.TensorSpec([None], tf.string, name)

    texts = [text("text"), {name: text(name) for name in ("encoder_text", "decoder_text")}]
    if getattr(preprocessor, "tokenizer", None) is not None:
        return texts
    if not (isinstance(processed, tf.TensorSpec) and processed.shape.rank == 4):
        return [processed, texts[0]]
    shapes = [processed.shape]
    layers = preprocessor._flatten_layers() if hasattr(preprocessor, "_flatten_layers") else []
    if resizing := next((layer for layer in layers if getattr(layer, "height", None)), None):
        channels = 1 if getattr(resizing, "data_format", None) == "channels_first" else 3
        shapes.insert(0, [size if at == channels else None for at, size in enumerate(shapes[0])])
    return [tf.TensorSpec(shape, tf.float32, processed.name) for shape in shapes]
