"""Exports a Keras model as `model.predict` runs it: with no dropout and no augmentation."""

from __future__ import annotations

import contextlib
import io
import re
from collections.abc import Iterator, Mapping
from typing import Any

import tensorflow as tf

from tfscore._errors import TfScoreError


def export(model: Any, folder: str, *, names_from_keys: bool = False) -> None:
    """Writes a SavedModel whose `serving_default` has the names of Keras's own export.

    With `names_from_keys`, a Keras 3 model that takes a dict has its keys as its inputs' names.
    """
    if isinstance(model, tf.Module):
        _export_keras_2(model, folder)
    else:
        _export_keras_3(model, folder, names_from_keys)


def _export_keras_2(model: Any, folder: str) -> None:
    signature = None  # The default one runs in inference mode.
    if _has_own_predict_step(model):
        specs, _ = model.save_spec()
        signature = tf.function(lambda x: _predict_step(model, x)).get_concrete_function(specs[0])
    tf.saved_model.save(model, folder, signatures=signature)


def _export_keras_3(model: Any, folder: str, names_from_keys: bool) -> None:
    """`model.export` leaves `training` unset, which the random image layers take for True."""
    import keras

    def serve(*args: Any) -> Any:
        if len(args) == 1 and _has_own_predict_step(model):
            return _predict_step(model, args[0])
        return flat(model(*args, training=False))

    signature = _input_signature(model)
    archive = keras.export.ExportArchive()
    archive.track(model)
    archive.add_endpoint(
        "serve", serve, [*map(_keyed, signature)] if names_from_keys else signature
    )
    with contextlib.redirect_stdout(io.StringIO()):
        archive.write_out(folder)


def _keyed(specs: Any) -> Any:
    if not isinstance(specs, Mapping) or any(map(tf.nest.is_nested, specs.values())):
        return specs
    names = {key: re.sub(r"\W", "_", str(key), flags=re.ASCII) for key in specs}
    if len(set(names.values())) < len(names) or not all(map(str.isidentifier, names.values())):
        return specs
    return {key: tf.TensorSpec.from_spec(spec, names[key]) for key, spec in specs.items()}


def _has_own_predict_step(model: Any) -> bool:
    return not re.match(r"(tf_)?keras\.", model.predict_step.__module__)


def _predict_step(model: Any, inputs: Any) -> Any:
    # As `predict` packs a batch, so that several inputs are not taken for inputs and labels.
    return flat(model.predict_step((inputs,) if isinstance(inputs, (list, tuple)) else inputs))


def flat(outputs: Any) -> Any:
    """A signature's outputs cannot nest, so each nested one is named by its path."""
    is_dict = isinstance(outputs, Mapping)
    leaves = dict(_leaves(outputs, () if is_dict else ("output",)))
    return leaves if tf.nest.is_nested(outputs) else outputs


def _leaves(value: Any, path: tuple[Any, ...]) -> Iterator[tuple[str, Any]]:
    if isinstance(value, (Mapping, list, tuple)):
        for key, inner in value.items() if isinstance(value, Mapping) else enumerate(value):
            yield from _leaves(inner, (*path, key))
    elif value is not None:
        yield "_".join(map(str, path)), value


def _input_signature(model: Any) -> list[Any]:
    """A spec for each argument of the model's `call`."""
    import keras

    if getattr(model, "inputs", None):
        inputs = model.inputs[0] if isinstance(model, keras.Sequential) else model.input
        return [_specs(inputs, model.input_dtype)]
    # The shapes of the first call, even if the model's own build config is something else.
    built = keras.layers.Layer.get_build_config(model) or {}
    shapes = built.get("shapes_dict") or built
    if not shapes:
        raise TfScoreError(
            f"The inputs of the Keras model '{model.name}' are unknown; call it on a batch first."
        )
    return [_specs(each, model.input_dtype) for each in shapes.values()]


def _specs(value: Any, dtype: str) -> Any:
    """Specs for nested tensors or shapes."""
    if isinstance(value, Mapping):
        return {key: _specs(inner, dtype) for key, inner in value.items()}
    if not isinstance(value, (list, tuple)):
        return tf.TensorSpec([None, *value.shape[1:]], value.dtype, value.name)
    if all(size is None or isinstance(size, int) for size in value):
        return tf.TensorSpec([None, *value[1:]], dtype)
    specs = [_specs(inner, dtype) for inner in value]
    return tuple(specs) if isinstance(value, tuple) else specs
