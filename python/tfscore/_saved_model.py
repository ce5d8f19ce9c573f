"""Runs an export that has just been written, as an executor will: from its files, on the CPU."""

from __future__ import annotations

import logging
from collections.abc import Iterable
from typing import Any

import tensorflow as tf

from tfscore._errors import TfScoreError, cause


def input_keys(function: Any) -> list[str]:
    """The keys that a signature gives the flattened arguments of a concrete function."""
    return list(function._arg_keywords)


def run(folder: str, function: Any, batches: Iterable[Any]) -> list[dict[str, Any]]:
    """The outputs of `serving_default`, which takes what `function` takes, for each batch."""
    v1 = tf.compat.v1
    keys = input_keys(function)
    feeds = [dict(zip(keys, tf.nest.flatten(rows))) for rows in batches]
    if not feeds:
        return []
    # A session reads the graph alone; tf.saved_model.load would take seconds to rebuild objects.
    config = v1.ConfigProto(device_count={"GPU": 0}, allow_soft_placement=True)
    with tf.Graph().as_default(), v1.Session(config=config) as session:
        signature = _load(session, folder).signature_def["serving_default"]
        outputs = {key: _tensor(session.graph, info) for key, info in signature.outputs.items()}
        try:
            return [
                session.run(outputs, {signature.inputs[key].name: feed[key] for key in feed})
                for feed in feeds
            ]
        except tf.errors.OpError as error:
            raise TfScoreError(
                f"The export fails on made-up rows that the model takes: {cause(error)} Keep each "
                "variable and table in an attribute of a layer, and use only tensor ops."
            ) from None


def _load(session: Any, folder: str) -> Any:
    """Without TensorFlow's note that this loader is deprecated, which the user cannot act on."""
    logger = tf.get_logger()
    level = logger.level
    logger.setLevel(logging.ERROR)
    try:
        return tf.compat.v1.saved_model.load(session, ["serve"], folder)
    finally:
        logger.setLevel(level)


def _tensor(graph: Any, info: Any) -> Any:
    """A dense output, or the values of a ragged or sparse one."""
    parts = info.composite_tensor.components
    name = info.name or info.coo_sparse.values_tensor_name or parts[0].name
    return graph.get_tensor_by_name(name)
