"""A fetch that pools tokens lets the engine skip the others, and gives what NumPy gives."""

import numpy as np
import pytest
import tensorflow as tf

import tfscore
from tests.engine.cases import Graph
from tests.engine.fused_cases import dense, encoder, padded
from tests.support.models import export, reference
from tests.support.scoring import frame

POOLS = {
    "mean_pool(y)": lambda y, kept: y[kept].mean(0),
    "at(y, 0)": lambda y, kept: y[kept][0],
    "at(y, -1)": lambda y, kept: y[kept][-1],
    "y": lambda y, kept: y,
}


@pytest.fixture(scope="module")
def models(spark, tmp_path_factory):
    def encode(ids, attention_mask):
        return {"y": encoder(Graph(0), ids, attention_mask > 0)[0]}

    folder, spec = tmp_path_factory.mktemp("encoder"), tf.TensorSpec([None, None], tf.int32)
    exported = export(folder / "exported", encode, ids=spec, attention_mask=spec)
    tfscore.load(exported).compile(folder / "compiled")
    return folder


@pytest.mark.parametrize("kind", ["exported", "compiled"])
@pytest.mark.parametrize(
    "specs", [["mean_pool(y)"], ["at(y, 0)"], ["at(y, -1)", "mean_pool(y)"], ["at(y, 0)", "y"]]
)
def test_pooled_tokens_equal_tensorflows(spark, models, kind, specs, tmp_path):
    g = Graph(1)
    ids = g.values([90, 11], "int32", 0, 9)
    mask = np.concatenate([padded(g, 9, 11) for _ in range(10)]).astype("int32")
    df = frame(spark, "ids array<int>, attention_mask array<int>", ids.tolist(), mask.tolist())
    fetch = {f"y{at}": spec for at, spec in enumerate(specs)}

    report = tfscore.load(models / kind, engine="onnxruntime").write(
        df, tmp_path / "out", output_format="parquet", fetch=fetch, batch_size=7
    )

    assert report.engine == "onnxruntime"
    found = spark.read.parquet(str(tmp_path / "out")).collect()
    tokens = reference(models / "exported", ids=ids, attention_mask=mask)["y"]
    for name, spec in fetch.items():
        expected = [POOLS[spec](*row) for row in zip(tokens, mask == 1)]
        np.testing.assert_allclose([row[name] for row in found], expected, atol=2e-5, err_msg=spec)


def test_learnt_queries_are_pooled_whatever_the_mask_of_their_keys(spark, tmp_path):
    def perceive(ids, attention_mask):
        g = Graph(0)
        x = tf.gather(g.values([10, 8], low=-1, high=1), ids)
        k, v = (tf.einsum("abc,cde->abde", x, g.weights(8, 2, 4)) for _ in "kv")
        q = tf.tile(g.weights(1, 3, 2, 4), [tf.shape(ids)[0], 1, 1, 1])
        term = -1e9 * (1 - tf.cast(attention_mask, tf.float32))[:, None, None]
        shares = tf.nn.softmax(tf.einsum("BTNH,BSNH->BNTS", q, k) + term)
        mixed = tf.einsum("BNTS,BSNH->BTNH", shares, v)
        return {"y": dense(g, tf.reshape(mixed, [-1, 3, 8]), 5)}

    spec = tf.TensorSpec([None, None], tf.int32)
    exported = export(tmp_path / "exported", perceive, ids=spec, attention_mask=spec)
    tfscore.load(exported).compile(tmp_path / "compiled")
    ids, mask = Graph(1).values([4, 6], "int32", 0, 9), np.tri(4, 6, -1, "int32")
    df = frame(spark, "ids array<int>, attention_mask array<int>", ids.tolist(), mask.tolist())

    found = tfscore.load(tmp_path / "compiled").predict(df, fetch={"y": "mean_pool(y)"}).collect()

    expected = reference(exported, ids=ids, attention_mask=mask)["y"].mean(1)
    np.testing.assert_allclose([row.y for row in found], expected, atol=2e-5)
