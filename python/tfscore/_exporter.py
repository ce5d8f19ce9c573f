"""The process that turns a Keras file, or a tf.Module with no signature, into a SavedModel.

Run as `python -m tfscore._exporter SOURCE FOLDER REFUSAL`. If it cannot, it writes why to REFUSAL.
"""

from __future__ import annotations

import contextlib
import importlib
import importlib.util
import inspect
import json
import os
import re
import shutil
import sys
import tempfile
import zipfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from tfscore._errors import TfScoreError

_HEADERS = "metadata.json", "config.json"
_IN_MEMORY = (
    "If you trust it, load it yourself, with keras.models.load_model or "
    "mlflow.tensorflow.load_model, and pass it to tfscore.from_keras; export_dir= keeps the export."
)


def export(source: Path, folder: str) -> None:
    """Writes the SavedModel, or raises a TfScoreError with the cause and the cure."""
    if importlib.util.find_spec("tensorflow") is None:
        raise TfScoreError(
            f"That takes TensorFlow, which {sys.executable} lacks. Install it, or run "
            "`tfscore export` on a machine that has it."
        )
    if (source / "saved_model.pb").is_file():
        _export_module(source, folder)
        return
    suffix, version, config = _read_header(source)
    _refuse_lambdas(config)
    keras = _keras_for(version, config)
    from tfscore import _keras

    with _named(source, suffix) as path:
        try:
            model = _load(keras, path)
        except Exception as error:
            raise TfScoreError(
                f"Keras {keras.__version__} cannot load this model of Keras {version}: "
                f"{_cause(error)} {_advice(keras.__version__, version, suffix)} {_IN_MEMORY}"
            ) from None
    if not model.built:
        raise TfScoreError(
            "It was saved before it was built, so it has no weights. Train it, or call it on a "
            "batch, and save it again."
        )
    _keras.export(model, folder, names_from_keys=True)


def _read_header(source: Path) -> tuple[str, str, Any]:
    """The suffix that suits its content, the version of Keras that wrote it, and its layers."""
    import h5py

    try:
        if source.is_dir():
            suffix, texts = "", [(source / name).read_bytes() for name in _HEADERS]
        elif h5py.is_hdf5(source):  # Before TensorFlow 2.13, so is a file that is named .keras.
            with h5py.File(source, "r") as file:
                version, config = (
                    file.attrs.get("keras_version", "2"),
                    file.attrs.get("model_config"),
                )
            if config is None:
                raise TfScoreError(
                    "It holds no layers, as a file of save_weights does not. Build the model, load "
                    'the weights, and write all of it with model.save("model.keras").'
                )
            version = version.decode() if isinstance(version, bytes) else str(version)
            return ".h5", version, json.loads(config)
        else:
            with zipfile.ZipFile(source) as archive:
                suffix, texts = ".keras", [archive.read(name) for name in _HEADERS]
        metadata, config = map(json.loads, texts)
        return suffix, str(metadata["keras_version"]), config
    except (OSError, ValueError, KeyError, zipfile.BadZipFile) as error:
        raise TfScoreError(
            f"It is damaged, or is no Keras model: {_cause(error)} Copy it again; from Git, with "
            "`git lfs pull`."
        ) from None


def _dicts(value: Any) -> Iterator[dict[str, Any]]:
    """Every dict of a model's configuration, but for those of its loss and its metrics."""
    if isinstance(value, dict):
        yield value
        value = [inner for key, inner in value.items() if key != "compile_config"]
    if isinstance(value, list):
        for inner in value:
            yield from _dicts(inner)


def _refuse_lambdas(config: Any) -> None:
    """Most releases of Keras ignore safe mode for HDF5 files."""
    for each in _dicts(config):
        kinds = [kind for key, kind in each.items() if key.endswith("_type")]
        if each.get("class_name") == "__lambda__" or "lambda" in kinds:
            raise TfScoreError(
                "It holds Python code, as a Lambda layer does, which Keras' safe mode does not "
                f"run. {_IN_MEMORY}"
            )


def _is_legacy(version: str) -> bool:
    return version.partition(".")[0] in ("1", "2")


def _keras_for(version: str, config: Any) -> Any:
    """The Keras that wrote the model, if that is installed."""
    is_legacy = _is_legacy(version)
    has_tf_keras = importlib.util.find_spec("tf_keras") is not None
    os.environ["TF_USE_LEGACY_KERAS"] = str(int(is_legacy and has_tf_keras))
    keras = importlib.import_module("tf_keras" if is_legacy and has_tf_keras else "keras")
    if is_legacy and not _is_legacy(keras.__version__):
        # Its slope was 1/5 and is now 1/6, so the model would load and give other results.
        if any("hard_sigmoid" in each.values() for each in _dicts(config)):
            raise TfScoreError(
                f"It uses hard_sigmoid, which means another function in Keras {keras.__version__} "
                f"than in Keras {version}. Install the tf-keras that matches your TensorFlow."
            )
    elif not is_legacy and _is_legacy(keras.__version__):
        raise TfScoreError(
            f"Keras {version} wrote it, and this Python has Keras {keras.__version__}. Run "
            "`tfscore export` with TensorFlow 2.16 or later."
        )
    return keras


@contextlib.contextmanager
def _named(source: Path, suffix: str) -> Iterator[str]:
    """Keras goes by a file's name."""
    if source.is_dir() or source.suffix == suffix:
        yield str(source)
        return
    with tempfile.TemporaryDirectory() as folder:
        yield str(shutil.copyfile(source, Path(folder, f"model{suffix}")))


def _load(keras: Any, path: str) -> Any:
    """Uncompiled, so that a loss or a metric of the user's own is not needed."""
    takes_safe_mode = "safe_mode" in inspect.signature(keras.models.load_model).parameters
    options = {"safe_mode": True} if takes_safe_mode else {}
    return keras.models.load_model(path, compile=False, **options)


def _advice(reader: str, writer: str, suffix: str) -> str:
    own = "Layers and functions of your own are unknown to the process that exports."
    if _is_legacy(reader):
        return own
    if _is_legacy(writer):
        return f"Install the tf-keras that matches your TensorFlow, which reads such files. {own}"
    if suffix == ".h5":
        return f"Keras 3 cannot read all that it writes to HDF5; save it as .keras. {own}"
    return own


def _export_module(source: Path, folder: str) -> None:
    """MLflow calls such a module on one tensor, so that call becomes the signature."""
    import tensorflow as tf

    from tfscore import _keras

    module = tf.saved_model.load(str(source))
    traces = getattr(getattr(module, "__call__", None), "concrete_functions", [])  # noqa: B004
    arguments = [tf.nest.flatten(trace.structured_input_signature) for trace in traces]
    tensors = [[each for each in flat if isinstance(each, tf.TensorSpec)] for flat in arguments]
    specs = [found[0] for found in tensors if len(found) == 1 and found[0].shape.rank != 0]
    if len({(spec.dtype, str(spec.shape[1:])) for spec in specs}) != 1:
        raise TfScoreError(
            "It has no signature, and its __call__ was not traced for just one kind of tensor. "
            'Log it with saved_model_kwargs={"signatures": ...}, or give __call__ an '
            "input_signature."
        )
    # Any number of rows if a trace takes that; else the fewest, since calls are filled up to it.
    spec = min(specs, key=lambda each: each.shape[:1].num_elements() or 0)
    serve = tf.function(lambda rows: _keras.flat(module(rows)))
    tf.saved_model.save(module, folder, signatures=serve.get_concrete_function(spec))


def _cause(error: BaseException) -> str:
    """The start of the first error: Keras wraps it in others that print the whole model."""
    while (inner := error.__cause__ or error.__context__) and not error.__suppress_context__:
        error = inner
    text = re.split(r"\n\n|Full object config", str(error).strip())[0]
    return f"{' '.join(text.split())[:400].rstrip('.') or type(error).__name__}."


def _main(source: str, folder: str, refusal: str) -> None:
    # Traced beside a GPU, a recurrent layer may get ops that only a GPU has.
    os.environ.update(KERAS_BACKEND="tensorflow", CUDA_VISIBLE_DEVICES="-1")
    try:
        export(Path(source), folder)
    except Exception as error:
        is_ours = isinstance(error, TfScoreError)
        text = str(error) if is_ours else f"{type(error).__name__}: {_cause(error)}"
        Path(refusal).write_text(text, encoding="utf-8")
        sys.exit(1)


if __name__ == "__main__":
    _main(*sys.argv[1:])
