"""Each translated op against TensorFlow, on ordinary values and on edge values."""

import os
import zlib

import numpy as np
import pytest
import tensorflow as tf

from tests.engine import fused_cases, layer_cases, op_cases  # noqa: F401  (they fill CASES)
from tests.engine.cases import CASES, Graph

SEEDS = int(os.environ.get("TFSCORE_TEST_SEEDS", "4"))
# Its optimiser would fuse a grouped convolution into a kernel that cannot run one.
AS_WRITTEN = tf.compat.v1.ConfigProto()
AS_WRITTEN.graph_options.rewrite_options.disable_meta_optimizer = True
# Winograd's kernel rounds by the size of its sums, which a tanh after it hides.
WIDE = ["wide_convolutions_of_3_by_3", "wide_convolutions_of_any_size"]
TOLERANCES = dict.fromkeys([*WIDE, "blocks_of_a_network", "transposed_as_decoders_use_it"], 1e-4)
WITH_ODD_NUMBERS = ["missing_values_are_replaced", "buckets_of_relative_positions"]
GIVEN = ("Const", "Placeholder")
EDGES = {"f": [np.nan, np.inf, -np.inf, 0.0, -1.0, 3e38], "i": [-1, 0, 5, -7]}


def edge_calls(g):
    """The ordinary call with an edge value in one element, for each input, and with no rows."""
    values = list(g.feeds.values())
    for index in g.random.permutation(len(values))[:4]:
        for edge in EDGES.get(values[index].dtype.kind, []):
            changed = values[index].copy()
            changed.flat[g.random.integers(changed.size)] = edge
            yield [*values[:index], changed, *values[index + 1 :]]
    yield [value[:0] if fed.shape[:1] == [None] else value for fed, value in g.feeds.items()]


def is_ordinary(calls):
    """For each call, whether the default graph runs it with no empty, huge or NaN tensor."""
    ops = tf.compat.v1.get_default_graph().get_operations()
    ops = [op for op in ops if not op.name.startswith("save") and op.type not in GIVEN]
    tensors = [tensor for op in ops for tensor in op.outputs[:1]]
    results = [t for t in tensors if not t.consumers() and (t.dtype.is_integer or t.dtype.is_bool)]
    watched = results + [tensor for tensor in tensors if tensor.dtype == tf.float32]

    def check(call):
        try:
            values = [*session.run([watched, ops], call)[0], *call.values()]
        except tf.errors.OpError:
            return False
        floats = [value for value in values if value.dtype.kind == "f"]
        return all(map(np.size, values)) and all((np.abs(value) < 1e18).all() for value in floats)

    with tf.compat.v1.Session(config=AS_WRITTEN) as session:
        session.run(tf.compat.v1.global_variables_initializer())
        return [check(call) for call in calls]


def assert_equal(found, expected, place, tolerance=1e-5):
    for at, (ours, theirs) in enumerate(zip(found, map(np.asarray, expected), strict=True)):
        assert (ours.dtype, ours.shape) == (theirs.dtype, theirs.shape), f"{place}, output {at}"
        if theirs.dtype.kind == "f":
            largest = np.abs(theirs[np.isfinite(theirs)]).max(initial=0)
            np.testing.assert_allclose(
                ours, theirs, 0, tolerance * largest, err_msg=f"{place}, {at}"
            )
        else:
            np.testing.assert_array_equal(ours, theirs, err_msg=f"{place}, output {at}")


@pytest.mark.parametrize("name", CASES)
def test_an_op_equals_tensorflow_or_leaves_the_call_to_it(name, translator, tmp_path):
    for seed in range(SEEDS):
        g = Graph([zlib.crc32(name.encode()), seed])
        with tf.Graph().as_default() as graph:
            outputs = tf.nest.flatten(CASES[name](g))
        model = tmp_path / f"{seed}.pb"
        model.write_bytes(graph.as_graph_def(add_shapes=True).SerializeToString())
        calls = [list(g.feeds.values()), *edge_calls(g)]
        names = [[tensor.name for tensor in tensors] for tensors in (g.feeds, outputs)]
        vectors = "host" if seed % 4 < 3 else "other"
        stages, results = translator.run(model, *names, calls, mustPay=False, vectors=vectors)

        assert [stage["engine"] for stage in stages] == ["onnxruntime"], f"seed {seed}: {stages}"
        if op := getattr(CASES[name], "fused", None):
            assert stages[0]["ops"] == {op: 1}, f"seed {seed}"
        assert not isinstance(results[0], str), f"seed {seed}: {results[0]}"
        with tf.compat.v1.Session(graph=graph, config=AS_WRITTEN) as session:
            for index, (call, found) in enumerate(zip(calls, results, strict=True)):
                if not isinstance(found, str):
                    expected = session.run(outputs, dict(zip(g.feeds, call, strict=True)))
                    assert_equal(
                        found, expected, f"seed {seed}, call {index}", TOLERANCES.get(name, 1e-5)
                    )
        # With no TensorFlow at hand, a declined call is a bad row.
        declined = [(call, why) for call, why in zip(calls, results) if isinstance(why, str)]
        with graph.as_default():
            control, *verdicts = is_ordinary(
                [g.feeds, *(dict(zip(g.feeds, call)) for call, _ in declined)]
            )
        assert control or name in WITH_ODD_NUMBERS, f"seed {seed}"
        assert not [why for (_, why), needless in zip(declined, verdicts) if needless], seed


def test_a_classifier_computes_only_its_token_and_still_needs_equal_lengths(translator, tmp_path):
    weights = np.eye(4, dtype="float32")
    with tf.Graph().as_default() as graph:
        x, y = (tf.compat.v1.placeholder("float32", [None, None, 4], name) for name in "xy")
        tf.identity((x @ weights + y)[:, -1], "last")
    (tmp_path / "model.pb").write_bytes(graph.as_graph_def(add_shapes=True).SerializeToString())
    values = np.arange(24, dtype="float32").reshape(2, 3, 4)
    calls = [[values, values], [values, values[:, :2]]]
    (stage,), (equal, unequal) = translator.run(
        tmp_path / "model.pb", ["x:0", "y:0"], ["last:0"], calls
    )

    assert stage["ops"]["Token"] == 2
    np.testing.assert_array_equal(equal[0], 2 * values[:, -1])
    assert unequal.startswith("two sequences differ in length")
