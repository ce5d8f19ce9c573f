"""Exports a Keras model of the JAX or torch backend, by rebuilding it on TensorFlow's.

A process has only one backend, so that takes another: `python -m tfscore._backends WORK FOLDER`.
"""

from __future__ import annotations

import builtins
import inspect
import pickle
import sys
import tempfile
from pathlib import Path
from typing import Any

from tfscore import _comparison, _conversion, _exporter, _predict
from tfscore._errors import TfScoreError, cause

_MODEL, _EXTRAS, _SAMPLES = "model.keras", "extras.pickle", "samples.pickle"
_PORTABLE = (
    "Write your own layers, and any Lambda, as classes that use keras.ops alone and have "
    "get_config, and move a predict_step of your own into call."
)


def is_foreign(model: Any) -> bool:
    """Whether it is a Keras 3 model on another backend than TensorFlow."""
    keras = sys.modules.get("keras")
    return bool(
        keras and isinstance(model, keras.Model) and keras.backend.backend() != "tensorflow"
    )


def export(model: Any, folder: str) -> None:
    """Writes the SavedModel, and checks it against `predict` on the model's own backend."""
    import keras
    from pyspark import cloudpickle

    name = f"the Keras model '{model.name}' from the {keras.backend.backend()} backend"
    with tempfile.TemporaryDirectory(prefix="tfscore-") as scratch:
        work = Path(scratch)
        try:
            keras.saving.save_model(model, str(work / _MODEL))
            states = [state.numpy() for state in _states(model)]
            extras = cloudpickle.dumps((_own_objects(keras, model), _modules(model), states))  # type: ignore[no-untyped-call]
            (work / _EXTRAS).write_bytes(extras)
        except Exception as error:  # It comes from the model's own code.
            raise TfScoreError(f"Cannot save {name}: {cause(error)} {_PORTABLE}") from None
        _conversion.run_exporter(__name__, work, Path(folder), name)
        samples = pickle.loads((work / _SAMPLES).read_bytes())
    # The process that exports a file knows no layers of the user's own.
    way = (
        "run this program with KERAS_BACKEND=tensorflow"
        if _own_objects(keras, model)
        else 'call model.save("model.keras"), and load that with tfscore.load'
    )
    cure = (
        "A layer computes something else on TensorFlow than on this backend. To score TensorFlow's "
        f"results, {way}."
    )
    compared = []
    with _predict.leaving_unchanged(model, [*model.variables, *_states(model)]):
        for rows, found in samples:
            try:
                expected = _predict.predict(model, rows)
            except Exception:  # This backend may reject rows that TensorFlow takes.
                continue
            _predict.check(model, rows, expected, found, cure)
            compared.append(rows)
    _predict.require_rows(model, compared)


def _states(model: Any) -> list[Any]:
    """Those of its stateful layers, which are neither in its file nor among its variables."""
    layers = [layer for layer in model._flatten_layers() if getattr(layer, "stateful", False)]
    return [*_comparison.flat([getattr(layer, "states", None) for layer in layers]).values()]


def _own_objects(keras: Any, model: Any) -> dict[str, Any]:
    """The user's classes and functions, such as activations, by the names that the file has."""
    layers = model._flatten_layers()
    held = [value for layer in layers for value in vars(layer).values()]
    kinds = [type(each) for each in [*layers, *held] if hasattr(type(each), "get_config")]
    own = [*kinds, *filter(inspect.isfunction, held)]
    config = str(keras.saving.serialize_keras_object(model))
    named = {
        keras.saving.get_registered_name(each): each
        for each in own
        if not each.__module__.startswith("keras.")
    }
    named |= keras.saving.get_custom_objects()
    return {name: each for name, each in named.items() if repr(name) in config}


def _modules(model: Any) -> dict[str, Any]:
    """Those that its lambdas use, by their names there. The file has only a lambda's code."""
    held = [value for layer in model._flatten_layers() for value in vars(layer).values()]
    return {
        name: each.__globals__[name]
        for each in filter(inspect.isfunction, held)
        for name in each.__code__.co_names
        if each.__name__ == "<lambda>" and inspect.ismodule(each.__globals__.get(name))
    }


def _rebuild(work: Path, folder: str) -> None:
    _exporter.require_tensorflow()
    import keras

    from tfscore import _keras

    try:
        objects, modules, states = pickle.loads((work / _EXTRAS).read_bytes())
        # Keras loads a lambda without its globals, so it finds only the builtins.
        vars(builtins).update(modules | vars(builtins))
        # The code in the file is that of a model which the caller already runs.
        model = keras.saving.load_model(work / _MODEL, objects, compile=False, safe_mode=False)
        for state, value in zip(_states(model), states):
            state.assign(value)
        samples = _keras.export(model, folder, widely=True)
    except Exception as error:
        reason = str(error) if isinstance(error, TfScoreError) else cause(error)
        raise TfScoreError(
            f"It must run on the TensorFlow backend too. {reason} {_PORTABLE}"
        ) from None
    (work / _SAMPLES).write_bytes(pickle.dumps([tuple(sample) for sample in samples]))


if __name__ == "__main__":
    _exporter.main(_rebuild, *sys.argv[1:])
