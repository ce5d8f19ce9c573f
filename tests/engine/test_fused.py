"""Our own kernels against TensorFlow, with each kind of vector instructions."""

import os

import numpy as np
import pytest
import tensorflow as tf

from tests.engine.cases import CASES
from tests.engine.fused_cases import RULES, dense, norm
from tests.engine.test_cuda_graphs import saved
from tests.engine.test_ops import WIDE, assert_equal

SEEDS = int(os.environ.get("TFSCORE_TEST_SEEDS", "4"))
VECTORS = ["host", "avx2", "other"]


@pytest.mark.parametrize("name", RULES)
def test_a_rule_applies_and_keeps_the_results(name, translator, tmp_path):
    for seed in range(SEEDS):
        g, model, reference = saved(CASES[name], seed, tmp_path)
        call = list(g.feeds.values())
        for vectors in VECTORS:
            (stage,), (found,) = translator.run(*model, [call], mustPay=False, vectors=vectors)

            assert RULES[name] in stage["rules"], f"seed {seed}"
            assert "Softmax" not in stage["ops"], f"seed {seed}"
            assert not isinstance(found, str), f"seed {seed}: {found}"
            assert_equal(found, reference(call), f"seed {seed}, {vectors}")


@pytest.mark.parametrize("seed", range(2 * SEEDS))
def test_no_layer_of_a_pooled_encoder_computes_padding(seed, translator, tmp_path):
    g, model, _ = saved(CASES["encoder_on_padded_ids"], seed, tmp_path)
    (stage,), _ = translator.run(*model, [list(g.feeds.values())], mustPay=False)

    # A norm, and in each of two layers six products, two norms and an attention. The three products
    # and two norms after the last attention may work on one token instead.
    assert stage["rules"]["skipped tokens"] == (14 if "one token" in stage["rules"] else 19)


@pytest.mark.parametrize("is_normed", [False, True])
def test_large_scores_see_through_a_weak_mask_as_in_tensorflow(is_normed, translator, tmp_path):
    def build(g):
        x, kept = g.input([40, 6, 8], known=[-1]), g.feed(np.arange(6) < np.full([40, 1], 2))
        x = norm(g, x) if is_normed else x
        q, k, v = (tf.einsum("abc,cde->abde", x, n * g.weights(8, 2, 4)) for n in (200, 200, 1))
        term = -1e4 * (1 - tf.cast(kept, tf.float32))[:, None, None]
        shares = tf.nn.softmax(tf.einsum("BTNH,BSNH->BNTS", q, k) + term)
        return tf.einsum("BNTS,BSNH->BTNH", shares, v)[:, 0]

    g, model, reference = saved(build, 0, tmp_path)
    x, kept = g.feeds.values()
    (stage,), (found,) = translator.run(*model, [[x, kept]], mustPay=False)

    assert "attention" in stage["rules"]
    assert not np.allclose(reference([x, kept]), reference([x * kept[:, :, None], kept]), atol=0.1)
    assert_equal(found, reference([x, kept]), "the call", 1e-3)


@pytest.mark.parametrize("vectors", VECTORS)
def test_a_nan_that_arises_in_one_row_reaches_no_other(vectors, translator, tmp_path):
    """A NaN in an input is declined before any kernel sees it. This one comes of an overflow."""

    def build(g):
        x = g.input([7, 5, 8], known=[-1], low=-1, high=1)
        huge = np.concatenate([np.full([1, 8], 1e30, "float32"), g.weights(7, 8)])
        heads = tf.einsum("abc,cde->abde", x, huge.reshape(8, 2, 4))
        shares = tf.nn.softmax(tf.einsum("BTNH,BSNH->BNTS", heads, heads))
        mixed = tf.einsum("BNTS,BSNH->BTNH", shares, heads)
        return tf.einsum("abcd,cde->abe", mixed, g.weights(2, 4, 9))

    g, model, reference = saved(build, 0, tmp_path)
    (x,) = g.feeds.values()
    x[:, :, 0] = 0
    x[3, 2, 0] = 1e18
    _, ((found,),) = translator.run(*model, [[x]], vectors=vectors)

    assert np.isnan(found[3]).all()
    assert_equal([np.delete(found, 3, 0)], [np.delete(reference([x])[0], 3, 0)], vectors)


def test_windows_whose_length_is_not_the_sequences_lose_no_token(translator, tmp_path):
    def build(g):
        x = tf.compat.v1.placeholder("float32", [None, None, 8])
        g.feeds[x] = g.values([1, 4, 8])
        halves = tf.reshape(dense(g, x, 8), [2 * tf.shape(x)[0], -1, 2, 4])
        return tf.einsum("abcd,cde->abe", halves, g.weights(2, 4, 9))[:, 0]

    g, model, _ = saved(build, 0, tmp_path)
    _, (found,) = translator.run(*model, [list(g.feeds.values())], mustPay=False)

    assert found.startswith("a layer changes the size of its sequence")


@pytest.mark.parametrize("name", WIDE)
def test_wide_convolutions_take_winograds_method(name, translator, tmp_path):
    for seed in range(SEEDS):
        g, model, _ = saved(CASES[name], seed, tmp_path)
        (stage,), _ = translator.run(*model, [list(g.feeds.values())], mustPay=False)

        assert "Winograd" in stage["rules"], f"seed {seed}"


@pytest.mark.parametrize("kind", ["counts", "zeros", "gaps in raw data"])
def test_a_convolution_that_must_be_exact_sums_only_its_window(kind, translator, tmp_path):
    def build(g):
        marks = np.float32(g.random.random([2, 24, 24, 1]) < 0.08).repeat(64, 3)
        weights = g.values([3, 3, 64, 64], low=0.1, high=1)
        if kind == "gaps in raw data":
            x = g.feed(g.values(marks.shape, low=0, high=1e-3) - 1e9 * marks, known=[1, 2, 3])
            return tf.nn.relu(tf.nn.conv2d(x, weights, 1, "SAME"))
        x = tf.nn.conv2d(g.feed(marks, known=[1, 2, 3]), tf.ones([1, 1, 64, 64]), 1, "SAME")
        if kind == "counts":
            return tf.nn.relu6(1e6 * tf.nn.conv2d(x, tf.ones_like(weights), 1, "SAME"))
        return tf.nn.conv2d(x, weights, 1, "SAME") > 0

    g, model, reference = saved(build, 0, tmp_path)
    call = list(g.feeds.values())
    _, (found,) = translator.run(*model, [call], mustPay=False)

    assert_equal(found, reference(call), kind)
