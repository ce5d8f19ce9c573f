"""int8 and bfloat16: their layers against TensorFlow, and what keeps a job's results close."""

import json
import os

import numpy as np
import pytest
import tensorflow as tf

import tfscore
from tests.engine.fused_cases import dense
from tests.engine.test_cuda_graphs import saved
from tests.support.models import export, export_mlp, mlp_rows, reference
from tests.support.precision import BROKEN, HUGE, export_sine, features
from tests.support.scoring import column, frame, job_fails

SEEDS = int(os.environ.get("TFSCORE_TEST_SEEDS", "4"))
X = mlp_rows(400, 64)


@pytest.fixture(scope="module")
def wide(spark, tmp_path_factory):
    return export_mlp(tmp_path_factory.mktemp("wide") / "model", (64, 128, 64, 8))


@pytest.fixture
def rows(spark):
    return frame(spark, "x array<float>", X.tolist())


def distance(found, expected):
    return np.linalg.norm(np.subtract(found, expected)) / np.linalg.norm(expected)


def dense_layers(g):
    x = g.input([g.between(1, 9), *g.shape(0, 1), g.pick(64, 75, 300)], known=[-1])
    hidden = g.pick(tf.nn.relu, tf.nn.gelu, tf.tanh)(dense(g, x, g.pick(64, 70, 144)))
    return dense(g, hidden, 70)


def convolutions(g):
    """Two, with what may be fused around them. All sizes are known, as a stock export has them."""

    def layer(x, outputs, kernel=None, **options):
        kernel = kernel or [g.pick(1, 2, 3) for _ in x.shape[1:-1]]
        weights = g.weights(*kernel, x.shape[-1], outputs)
        return tf.nn.convolution(x, weights, **{"padding": "SAME", **options}) + g.weights(outputs)

    sizes = g.pick([g.between(40, 60)], [g.between(11, 16), g.between(11, 30)])
    x = layer(g.input([2, *sizes, 3], known=range(1, len(sizes) + 2)), g.pick(32, 40))
    x = g.pick(
        lambda: tf.nn.relu6(x),
        lambda: tf.nn.relu(tf.concat([layer(x, 32), x], -1) * 2 + g.weights(32 + x.shape[-1])),
        lambda: x * tf.sigmoid(tf.reduce_mean(x, list(range(1, len(sizes) + 1)), keepdims=True)),
    )()
    x = tf.nn.swish(layer(x, x.shape[-1], [1] * len(sizes)) + x)
    if len(sizes) == 2 and g.flip():
        shape = [tf.shape(x)[0], 2 * sizes[0], 2 * sizes[1], 32]
        return tf.nn.conv2d_transpose(x, g.weights(3, 3, 32, x.shape[-1]), shape, 2)
    return layer(x, 50, **g.pick({"strides": 2}, {"dilations": 2}, {"padding": "VALID"}))


@pytest.mark.parametrize("seed", range(2 * SEEDS))
@pytest.mark.parametrize("build", [dense_layers, convolutions])
def test_layers_in_few_bits_stay_near_tensorflows(build, seed, translator, tmp_path):
    g, model, expected = saved(build, seed, tmp_path)
    call = list(g.feeds.values())
    runs = [("int8", "host", 1e-4, 0.03), ("bfloat16", "host", 0, 0.006)]
    # ONNX Runtime's own convolutions take only this processor's blocks.
    runs += [("int8", "avx2", 1e-4, 0.03)] if build is dense_layers else []
    for precision, vectors, least, most in runs:
        options = {"mustPay": False, "precision": precision, "vectors": vectors}
        _, (found,) = translator.run(*model, [call], **options)

        assert not isinstance(found, str), found
        assert least < distance(found[0], expected(call)[0]) < most, options


def test_int8_is_near_and_the_same_for_a_row_in_any_company(spark, wide, tmp_path):
    uneven = X * np.logspace(-2, 2, len(X), dtype=np.float32)[:, None]
    df = frame(spark, "x array<float>", np.random.default_rng(0).permutation(uneven).tolist())
    model = tfscore.load(wide, precision="int8")
    alone, together = (column(model.predict(df, batch_size=size)) for size in (1, 50))
    np.testing.assert_allclose(together, alone, rtol=1e-5, atol=1e-5)
    expected = reference(wide, x=column(df, "x"))["y"]
    assert 1e-3 < distance(together, expected) < 0.05
    assert model.write(df, tmp_path / "out", batch_size=50).batches < 50


def test_the_report_estimates_the_distance_of_int8(wide, rows, tmp_path):
    """On rows of one size, since a busy machine's sample is too small to stand for uneven ones."""
    model = tfscore.load(wide, precision="int8")
    real = distance(column(model.predict(rows)), reference(wide, x=X)["y"])
    report = model.write(rows, tmp_path / "out", batch_size=50)
    assert report.int8_distance == pytest.approx(real, rel=0.7)
    assert (report.precision, report.distance) == ("int8", report.int8_distance)


def test_parts_from_before_the_count_of_int8_rows_are_reported_as_int8(wide, tmp_path):
    (tmp_path / "rows.json").write_text("\n".join(json.dumps({"x": row}) for row in X.tolist()))
    model, job = tfscore.load(wide, precision="int8"), (tmp_path / "rows.json", tmp_path / "out")
    first = model.predict_files(*job, mode="resume")
    for file in tmp_path.glob("out/_tfscore_resume/parts/*.json"):
        receipt = json.loads(file.read_text())
        del receipt["counters"]["int8Rows"], receipt["counters"]["float16Rows"]
        file.write_text(json.dumps(receipt))
        file.with_name(f".{file.name}.crc").unlink(missing_ok=True)

    again = model.predict_files(*job, mode="resume")

    assert again.resumed_parts == len(first.files)
    assert again.precision == "int8"
    assert again.int8_distance == first.int8_distance > 0


def test_a_row_with_a_nan_changes_no_other_rows_int8_result(spark, wide, rows):
    holed = X.copy()
    holed[::20, 0] = np.nan
    model, is_whole = tfscore.load(wide, precision="int8"), ~np.isnan(holed[:, 0])
    df = frame(spark, "x array<float>", holed.tolist())
    found, clean = (np.array(column(model.predict(each, batch_size=40))) for each in (df, rows))
    np.testing.assert_allclose(found[is_whole], clean[is_whole], rtol=1e-5, atol=1e-5)


def test_a_few_huge_weights_do_not_blur_the_others_under_int8(spark, tmp_path):
    values, x = mlp_rows(256, 64, 2), mlp_rows(400, 256)
    values[5] *= 200
    x[:, 5] /= 200
    x[:, 5] *= np.arange(len(x)) % 2
    weights = tf.Variable(values)
    spec = tf.TensorSpec([None, 256])
    path = export(tmp_path / "model", lambda x: {"y": x @ weights}, [weights], x=spec)
    df = frame(spark, "x array<float>", x.tolist())
    found, expected = column(tfscore.load(path, precision="int8").predict(df)), x @ values
    assert 1e-3 < distance(found, expected) < 0.03


@pytest.mark.parametrize("precision", ["int8", "bfloat16"])
def test_late_rows_with_one_huge_feature_keep_their_labels(spark, precision, tmp_path):
    random = np.random.default_rng(0)
    first, last = (random.normal(0, 0.1, shape).astype("f4") for shape in ([64, 128], [128, 64]))
    # The second layer cancels the first feature, so the labels hang on the small ones.
    last -= np.outer(first[0], first[0] @ last) / (first[0] @ first[0])
    weights = [tf.Variable(first), tf.Variable(last)]

    def classify(x):
        return {"y": tf.argmax((x @ weights[0] @ weights[1])[:, :4], 1)}

    path = export(tmp_path / "model", classify, weights, x=tf.TensorSpec([None, 64]))
    x = mlp_rows(5000, 64)
    x[-400::2, 0] = 1000
    df = frame(spark, "x array<float>", x.tolist()).coalesce(1)
    found = column(tfscore.load(path, precision=precision).predict(df, batch_size=100))

    is_kept = np.equal(found, reference(path, x=x)["y"])
    assert is_kept[-400::2].all()
    assert is_kept.mean() > 0.97


def test_a_layer_that_would_break_the_results_stays_in_floats(rows, tmp_path):
    weights = [tf.Variable(mlp_rows(64, 64, seed) / 8) for seed in (2, 3, 4)]

    def touchy(x):
        return {"y": tf.sin(100 * (x @ weights[0] @ weights[1])) @ weights[2]}

    path = export(tmp_path / "model", touchy, weights, x=tf.TensorSpec([None, 64]))
    model = tfscore.load(path, precision="int8")

    assert 1e-3 < distance(column(model.predict(rows)), reference(path, x=X)["y"]) < 0.02
    assert model.write(rows, tmp_path / "out").precision == "int8"


def test_a_model_with_nothing_to_gain_runs_in_float32(spark, tmp_path):
    path, x = export_mlp(tmp_path / "model"), mlp_rows(20)
    model, df = tfscore.load(path, precision="int8"), frame(spark, "x array<float>", x.tolist())
    report = model.write(df, tmp_path / "out")

    np.testing.assert_allclose(column(model.predict(df)), reference(path, x=x)["y"], atol=1e-5)
    assert (report.precision, report.distance) == ("float32", 0)


def test_results_that_stop_being_close_fail_the_job_and_a_later_one(spark, tmp_path):
    model = tfscore.load(export_sine(tmp_path / "model"), precision="int8")
    close, far = (spark.range(0, 3000, 1, 1).selectExpr(features(size)) for size in (1, HUGE))
    with job_fails(*BROKEN, "were close"):
        model.predict(close.union(far).coalesce(1), batch_size=1000).collect()

    assert model.write(close, tmp_path / "out").distance < 0.05
    with job_fails(*BROKEN):
        model.predict(far).collect()


@pytest.mark.parametrize("batch", [None, 20])
def test_extreme_rows_are_counted_as_float32_and_share_calls(spark, batch, tmp_path):
    """As many steps as rows, and turned to the front, as before a recurrent layer."""
    weights = [tf.Variable(mlp_rows(depth, 64, depth) / 8) for depth in (8, 64)]

    def pool(x):
        steps = tf.tanh(tf.transpose(x, [1, 0, 2]) @ weights[0])
        return {"y": tf.reduce_mean(steps, 0) @ weights[1]}

    path = export(tmp_path / "model", pool, weights, x=tf.TensorSpec([batch, 20, 8]))
    x = mlp_rows(2000, 160)
    is_extreme = np.arange(2000) % 4 > 0
    x[is_extreme, 11] = -999
    df = frame(spark, "x array<float>", x.tolist()).coalesce(1)
    model = tfscore.load(path, precision="int8")
    found, report = column(model.predict(df, batch_size=20)), model.write(df, tmp_path / "out")

    errors = np.abs(found - pool(x.reshape(-1, 20, 8))["y"].numpy()).max(1)
    np.testing.assert_array_equal(errors < 1e-5, is_extreme)
    assert report.precision == "float32"
    assert report.batches < 1000
