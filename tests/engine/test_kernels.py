"""Each of our own ops gives exactly TensorFlow's result, and refuses only what TensorFlow does."""

import os
import zlib

import numpy as np
import pytest
import tensorflow as tf

from tests.engine.kernel_cases import KERNEL_CASES, Columns

SEEDS = int(os.environ.get("TFSCORE_TEST_SEEDS", "3"))
AS_WRITTEN = tf.compat.v1.ConfigProto()
AS_WRITTEN.graph_options.rewrite_options.disable_meta_optimizer = True


@pytest.mark.parametrize("name", KERNEL_CASES)
def test_an_op_equals_tensorflow(name, translator, tmp_path):
    for seed in range(SEEDS):
        g = Columns([zlib.crc32(name.encode()), seed])
        with tf.Graph().as_default() as graph:
            outputs = tf.nest.flatten(KERNEL_CASES[name](g))
            # A graph with no op that needs them would go to ONNX Runtime as a whole.
            outputs.append(tf.strings.to_hash_bucket_fast(g.column([], ["string"]), 9))
        model = tmp_path / f"{seed}.pb"
        model.write_bytes(graph.as_graph_def(add_shapes=True).SerializeToString())
        calls = list(g.calls())
        names = [[tensor.name for tensor in tensors] for tensors in (g.feeds, outputs)]

        stages, results = translator.run(model, *names, calls)

        assert [stage["engine"] for stage in stages] == ["kernels"], f"seed {seed}: {stages}"
        scored = 0
        with tf.compat.v1.Session(graph=graph, config=AS_WRITTEN) as session:
            for call, found in zip(calls, results, strict=True):
                place = f"seed {seed}, {call}"
                try:
                    expected = session.run(outputs, dict(zip(g.feeds, call, strict=True)))
                except tf.errors.InvalidArgumentError:
                    assert isinstance(found, str), place
                    continue
                assert not isinstance(found, str), f"{place}: {found}"
                for ours, theirs, output in zip(found, expected, outputs, strict=True):
                    theirs = np.asarray(theirs, output.dtype.as_numpy_dtype)
                    np.testing.assert_array_equal(ours, theirs, f"{output}, {place}", strict=True)
                scored += 1
        assert scored, f"seed {seed}"
