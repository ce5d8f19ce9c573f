"""Scores a model that is still in memory, by exporting it. Only these calls import TensorFlow."""

from __future__ import annotations

import contextlib
import posixpath
import shutil
import tempfile
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

from tfscore import _cache
from tfscore._errors import TfScoreError
from tfscore._load import load, scratch_folder
from tfscore._model import Model
from tfscore._options import PathLike, Paths, convert

if TYPE_CHECKING:
    from pyspark.sql import SparkSession


def from_keras(
    model: Any,
    *,
    export_dir: PathLike | None = None,
    op_libraries: Paths | None = None,
    engine: str | None = None,
    precision: str | None = None,
    tokenizer: PathLike | None = None,
    allow_random: bool | None = None,
    spark: SparkSession | None = None,
) -> Model:
    """Exports a built Keras 2 or Keras 3 model as `predict` runs it, and loads the export.

    A model whose export gives other results than `predict` on made-up rows is refused.
    The export goes to a temporary folder that Spark ships, or to `export_dir`, which a Spark
    Connect server on another machine needs.
    """
    from tfscore import _backends

    if not (hasattr(model, "layers") and hasattr(model, "built")):
        raise TfScoreError(
            f"model is a {type(model).__name__}; expected a Keras model. "
            "For a saved model, use tfscore.load."
        )
    if not model.built:
        raise TfScoreError(
            f"The Keras model '{model.name}' is not built, so its inputs are unknown. "
            "Give it an Input layer, or call it on a batch first."
        )
    folder, location = _destination(export_dir)
    # An export that is refused must not be left where a job could load it.
    with tempfile.TemporaryDirectory(prefix="tfscore-") as scratch:
        draft = Path(scratch, "model")
        if _backends.is_foreign(model):
            _backends.export(model, str(draft))
        else:
            from tfscore import _keras

            _keras.export(model, str(draft))
        _move(draft, folder)
    return load(
        location,
        signature="serving_default",
        op_libraries=op_libraries,
        engine=engine,
        precision=precision,
        tokenizer=tokenizer,
        allow_random=allow_random,
        spark=spark,
    )


def from_session(
    sess: Any,
    inputs: Any,
    outputs: Any,
    *,
    export_dir: PathLike | None = None,
    op_libraries: Paths | None = None,
    engine: str | None = None,
    precision: str | None = None,
    tokenizer: PathLike | None = None,
    allow_random: bool | None = None,
    spark: SparkSession | None = None,
) -> Model:
    """Exports a TF1 session with its present variables, tables and assets, and loads the export.

    `inputs` and `outputs` are each a dict from a key to a tensor, a list of tensors, or one tensor;
    a tensor may be given by name. Without a dict, the key is the name of the tensor's op.
    """
    import tensorflow as tf

    v1 = tf.compat.v1
    if not isinstance(getattr(sess, "graph", None), tf.Graph):
        raise TfScoreError(f"sess is a {type(sess).__name__}; expected a tf.compat.v1.Session")
    if sess.graph.finalized:
        raise TfScoreError(
            "The session's graph is finalized, so the ops that save it cannot be added. "
            "Save a checkpoint, and use tfscore.load."
        )
    folder, location = _destination(export_dir)
    with sess.graph.as_default(), _without_export_collections(sess.graph):
        signature = v1.saved_model.predict_signature_def(
            _tensors(sess.graph, inputs), _tensors(sess.graph, outputs)
        )
        builder = v1.saved_model.Builder(folder)
        builder.add_meta_graph_and_variables(
            sess,
            ["serve"],
            signature_def_map={"serving_default": signature},
            assets_collection=v1.get_collection(v1.GraphKeys.ASSET_FILEPATHS),
            main_op=v1.tables_initializer(),
            clear_devices=True,
        )
        builder.save()
    return load(
        location,
        op_libraries=op_libraries,
        engine=engine,
        precision=precision,
        tokenizer=tokenizer,
        allow_random=allow_random,
        spark=spark,
    )


@contextlib.contextmanager
def _without_export_collections(graph: Any) -> Iterator[None]:
    """The builder adds these to the graph, and refuses one that has them from an earlier export."""
    keys = "saved_model_main_op", "legacy_init_op", "saved_model_assets"
    before = {key: graph.get_collection(key) for key in keys}
    try:
        for key in keys:
            graph.clear_collection(key)
        yield
    finally:
        for key, items in before.items():
            graph.clear_collection(key)
            for item in items:
                graph.add_to_collection(key, item)


def _destination(export_dir: PathLike | None) -> tuple[str, str]:
    """Where TensorFlow writes, and the same place as Spark must be told it."""
    if export_dir is not None:
        folder = convert("export_dir", export_dir)
        # TensorFlow writes a bare path to the local disk, whatever Spark's default file system is.
        return folder, folder if ":/" in folder else f"file:{Path(folder).absolute()}"
    folder = str(scratch_folder() / "model")
    return folder, f"file:{folder}"


def _move(draft: Path, folder: str) -> None:
    if ":/" not in folder and not Path(folder).exists():
        shutil.move(draft, folder)
        return
    import tensorflow as tf

    for name, file in _cache.files(draft).items():
        target = posixpath.join(folder, name)
        tf.io.gfile.makedirs(posixpath.dirname(target))
        tf.io.gfile.copy(str(file), target, overwrite=True)


def _tensors(graph: Any, tensors: Any) -> dict[str, Any]:
    if isinstance(tensors, Mapping):
        return {key: _tensor(graph, each) for key, each in tensors.items()}
    listed = tensors if isinstance(tensors, (list, tuple)) else [tensors]
    found = [_tensor(graph, each) for each in listed]
    return {tensor.name.removesuffix(":0"): tensor for tensor in found}


def _tensor(graph: Any, tensor: Any) -> Any:
    if not isinstance(tensor, str):
        return tensor
    try:
        return graph.get_tensor_by_name(tensor if ":" in tensor else f"{tensor}:0")
    except (KeyError, ValueError) as error:
        raise TfScoreError(error.args[0]) from None
