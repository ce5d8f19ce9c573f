"""The process that turns a Keras file, or a module that MLflow calls, into a SavedModel.

Run as `python -m tfscore._exporter SOURCE FOLDER REFUSAL`. If it cannot, it writes why to REFUSAL.
"""

from __future__ import annotations

import contextlib
import importlib
import importlib.util
import inspect
import json
import os
import shutil
import sys
import tempfile
import zipfile
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

from tfscore._errors import TfScoreError, cause, export_command

_HEADERS = "metadata.json", "config.json"
_IN_MEMORY = (
    "If you trust it, load it yourself, with keras.models.load_model (tf_keras for a file of Keras "
    "2) or mlflow.tensorflow.load_model, and pass it to tfscore.from_keras; export_dir= keeps the "
    "export."
)


def export(source: Path, folder: str) -> None:
    """Writes the SavedModel, or raises a TfScoreError with the cause and the cure."""
    require_tensorflow()
    if (source / "saved_model.pb").is_file():
        from tfscore import _module

        _module.export(source, folder)
        return
    suffix, version, config = _read_header(source)
    _refuse_lambdas(config)
    keras = _keras_for(version)
    from tfscore import _keras

    with _named(source, suffix) as path:
        try:
            model = _load(keras, path)
        except Exception as error:
            raise TfScoreError(
                f"Keras {keras.__version__} cannot load this model of Keras {version}: "
                f"{cause(error)} {_advice(version, suffix, config)} {_IN_MEMORY}"
            ) from None
    if not model.built:
        raise TfScoreError(
            "It was saved before it was built, so it has no weights. Train it, or call it on a "
            "batch, and save it again."
        )
    _keras.export(model, folder, names_from_keys=True)


def require_tensorflow() -> None:
    """Refuses to go on without it."""
    if importlib.util.find_spec("tensorflow") is None:
        raise TfScoreError(
            f"That takes TensorFlow, which {sys.executable} lacks. Install it, or run "
            f"{export_command('SOURCE')} on a machine that has it."
        )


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
            f"It is damaged, or is no Keras model: {cause(error)} Copy it again; from Git, with "
            "`git lfs install --local && git lfs pull`."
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


def _keras_for(version: str) -> Any:
    """The Keras that wrote the model. Keras 3 loads many files of Keras 2, with other results."""
    is_legacy = _is_legacy(version)
    has_tf_keras = importlib.util.find_spec("tf_keras") is not None
    os.environ["TF_USE_LEGACY_KERAS"] = str(int(is_legacy and has_tf_keras))
    keras = importlib.import_module("tf_keras" if is_legacy and has_tf_keras else "keras")
    if is_legacy == _is_legacy(keras.__version__):
        return keras
    release = ".".join(importlib.import_module("tensorflow").__version__.split(".")[:2])
    # With its dependencies, tf-keras would install `tensorflow` over the files of `tensorflow-cpu`.
    install = f"Run `pip install --no-deps 'tf-keras=={release}.*'`, and load it again."
    upgrade = f"Run {export_command('SOURCE')} with TensorFlow 2.16 or later."
    cure = install if is_legacy else upgrade
    raise TfScoreError(
        f"Keras {version} wrote it, and {sys.executable} has only Keras {keras.__version__}, "
        f"whose layers differ. {cure}"
    )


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


def _advice(version: str, suffix: str, config: Any) -> str:
    own = "Layers and functions of your own are unknown to the process that exports."
    if any(str(each.get("module")).startswith("keras_hub.") for each in _dicts(config)):
        return f"It needs keras-hub, and a release of Keras that keras-hub can import. {own}"
    if suffix == ".h5" and not _is_legacy(version):
        return f"Keras 3 cannot read all that it writes to HDF5; save it as .keras. {own}"
    return own


def main(write: Callable[[Path, str], None], source: str, folder: str, refusal: str) -> None:
    """Runs `write` as the whole work of this process."""
    # Traced beside a GPU, a recurrent layer may get ops that only a GPU has.
    os.environ.update(KERAS_BACKEND="tensorflow", CUDA_VISIBLE_DEVICES="-1")
    try:
        write(Path(source), folder)
    except Exception as error:
        is_ours = isinstance(error, TfScoreError)
        text = str(error) if is_ours else f"{type(error).__name__}: {cause(error)}"
        Path(refusal).write_text(text, encoding="utf-8")
        sys.exit(1)


if __name__ == "__main__":
    main(export, *sys.argv[1:])
