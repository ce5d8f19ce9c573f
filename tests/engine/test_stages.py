"""Whole models: where they are cut, and that the stages together equal TensorFlow."""

import numpy as np
import pytest
import tensorflow as tf
from tensorflow.core.protobuf.saved_model_pb2 import SavedModel

from tests.engine.cases import Graph
from tests.engine.test_ops import assert_equal

v1 = tf.compat.v1
TF, ORT = "tensorflow", "onnxruntime"


@pytest.fixture
def g():
    return Graph(7)


@pytest.fixture
def frozen(g, translator, tmp_path):
    """Builds a graph, checks its results, and gives its stages and those of `others` calls."""

    def check(build, others=()):
        with tf.Graph().as_default() as graph:
            outputs = tf.nest.flatten(build())
        (tmp_path / "graph.pb").write_bytes(graph.as_graph_def(add_shapes=True).SerializeToString())
        names = [[tensor.name for tensor in tensors] for tensors in (g.feeds, outputs)]
        calls = [list(g.feeds.values()), *others]
        stages, results = translator.run(tmp_path / "graph.pb", *names, calls)
        with v1.Session(graph=graph) as session:
            assert_equal(results[0], session.run(outputs, g.feeds), "the first call")
        return stages, results[1:]

    return check


@pytest.fixture
def saved(translator, tmp_path):
    """Checks the SavedModel in `tmp_path` on one call, and gives its stages."""

    def check(*values):
        loaded = tf.saved_model.load(tmp_path)
        meta = SavedModel.FromString((tmp_path / "saved_model.pb").read_bytes()).meta_graphs[0]
        ports = meta.signature_def["serving_default"]
        inputs, outputs = sorted(ports.inputs), sorted(ports.outputs)
        feeds = [ports.inputs[key].name for key in inputs]
        fetches = [ports.outputs[key].name for key in outputs]
        stages, [found] = translator.run(tmp_path, feeds, fetches, [values])
        arguments = dict(zip(inputs, map(tf.constant, values), strict=True))
        expected = loaded.signatures["serving_default"](**arguments)
        assert not isinstance(found, str), found
        assert_equal(found, [expected[key] for key in outputs], "the call")
        return stages

    return check


def engines(stages):
    return [stage["engine"] for stage in stages]


def dense(g, x, width=128):
    return tf.nn.relu(x @ g.weights(x.shape[-1], width))


def test_an_op_that_is_not_covered_costs_one_cut(g, frozen):
    def build():
        first = dense(g, g.input([5, 64], known=[1]))
        return dense(g, tf.math.lgamma(first + 1) * 2) + first

    stages, _ = frozen(build)

    assert engines(stages) == [ORT, TF, ORT]
    assert [(cut["op"], cut["reason"]) for cut in stages[1]["cuts"]] == [
        ("Lgamma", "the op is not covered")
    ]


def test_an_extreme_of_integers_past_32_bits_is_exact(g, frozen):
    def build():
        x = g.input([3, 5, 40], ["int64"], low=-(2**33), high=2**33)
        return tf.reduce_max(x, 2), tf.reduce_min(x, [0, 2], keepdims=True)

    frozen(build)


def test_a_constant_nan_that_reaches_a_layer_is_left_to_tensorflow(g, frozen):
    def build():
        x = tf.nn.relu(g.input([3, 20], low=1))
        return tf.reduce_max(tf.where(x > 0, x, np.nan), 1)

    _, [result] = frozen(build, [[g.values([3, 20])]])
    assert "a number is NaN" in result


def test_a_tensor_that_becomes_empty_does_not_end_the_process(g, frozen):
    def build():
        return tf.math.top_k(g.feed(g.values([3, 9]))[1:], 2).values

    _, [result] = frozen(build, [[g.values([1, 9])]])
    assert "Reshape" in result


@pytest.mark.parametrize("crop", [0, 1])
def test_an_image_too_small_for_a_window_does_not_end_the_process(g, frozen, crop):
    def build():
        x = g.input([2, 20, 20, 16], known=[3])[:, crop:]
        x = tf.nn.conv2d(x, g.weights(3, 3, 16, 16), 2, "SAME")
        return tf.reduce_mean(tf.nn.max_pool2d(x, 3, 2, "VALID"), [1, 2])

    _, results = frozen(build, [[g.values([1, height, 13, 16])] for height in (4, 1)])
    assert all("Reshape" in result for result in results)


def test_a_quotient_by_a_constant_has_tensorflows_last_bit(g, frozen):
    frozen(lambda: tf.cast(g.feed(np.arange(900, dtype=np.float32) / 10) / 0.1, tf.int32))


def test_a_region_with_little_work_stays_in_tensorflow(g, frozen):
    def build():
        x = tf.math.lgamma(g.input([5, 64], known=[1], low=1) * 2)
        return tf.strings.length(tf.as_string(tf.argmax(dense(g, x), 1))) + 1

    stages, _ = frozen(build)

    assert engines(stages) == [TF, ORT, TF]
    assert (stages[0]["ops"], stages[1]["share"]) == ({"Lgamma": 1, "Mul": 1}, 1)


def test_an_output_may_be_an_input_a_constant_or_another_output(g, frozen):
    def build():
        x = g.input([5, 64], known=[1])
        y = dense(g, x)
        return y, tf.identity(y), tf.identity(x), tf.range(3) * 2, tf.shape(x)[1]

    assert engines(frozen(build)[0]) == [ORT]


@pytest.fixture
def old_control_flow():
    v1.disable_control_flow_v2()
    yield
    v1.enable_control_flow_v2()


@pytest.mark.usefixtures("old_control_flow")
def test_a_tensorflow_1_branch_on_a_constant_is_folded(g, frozen):
    def build():
        x, is_training = g.input([5, 64], known=[1]), v1.placeholder_with_default(False, [])
        return dense(g, tf.cond(is_training, lambda: tf.math.lgamma(x), lambda: dense(g, x, 64)))

    [stage], _ = frozen(build)

    assert (stage["engine"], stage["ops"]) == (ORT, {"Linear": 2})


@pytest.mark.usefixtures("old_control_flow")
def test_tensorflow_1_loops_and_branches_stay_whole_around_a_network(g, frozen):
    def build():
        x = tf.map_fn(lambda row: row * 2 + 1, g.input([5, 64], known=[1]))
        y = dense(g, x)
        y = tf.cond(tf.reduce_sum(y) > 0, lambda: y * 3, lambda: tf.ones_like(y))
        return tf.map_fn(tf.reduce_max, y)

    assert engines(frozen(build)[0]) == [TF, ORT, TF]


def test_a_call_that_breaks_a_declared_shape_is_left_to_tensorflow(g, frozen):
    def build():
        x = v1.placeholder("float32", [None, None, None, 3])
        g.feeds[x] = g.values([2, 8, 8, 3])
        scaled = x / 255
        scaled.set_shape([None, 8, 8, 3])
        return tf.nn.conv2d(scaled, g.weights(3, 3, 3, 16), 2, "SAME")

    _, [other] = frozen(build, [[g.values([2, 9, 9, 3])]])

    assert isinstance(other, str)


def test_images_are_decoded_in_tensorflow(g, saved, tmp_path):
    module = tf.Module()
    module.filter = tf.Variable(g.weights(3, 3, 3, 32))

    @tf.function(input_signature=[tf.TensorSpec([None], tf.string)])
    def serve(files):
        def decode(file):
            return tf.image.resize(tf.io.decode_jpeg(file, 3), [16, 16])

        images = tf.map_fn(decode, files, fn_output_signature=tf.float32)
        return tf.reduce_mean(tf.nn.conv2d(images / 255, module.filter, 1, "SAME"), [1, 2])

    tf.saved_model.save(module, tmp_path, serve)
    files = [tf.io.encode_jpeg(g.values([n, 20, 3], "uint8", 0, 255)).numpy() for n in (9, 30)]

    assert engines(saved(np.array(files, object))) == [TF, ORT]


@pytest.mark.parametrize(("rows", "gathers_in"), [(9, ORT), (9_000, ORT), (600_000, TF)])
def test_large_tables_stay_in_tensorflow(rows, gathers_in, g, saved, tmp_path):
    module = tf.Module()
    words = tf.lookup.KeyValueTensorInitializer(["a", "b"], tf.constant([1, rows - 1], tf.int64))
    module.words = tf.lookup.StaticHashTable(words, 0)
    module.table = tf.Variable(tf.random.stateless_normal([rows, 64], [1, 2]))

    @tf.function(input_signature=[tf.TensorSpec([None], tf.string)])
    def serve(word):
        return dense(g, tf.gather(module.table, module.words.lookup(word)))

    tf.saved_model.save(module, tmp_path, serve)
    stages = saved(np.array([b"b", b"?", b"a"], object))

    assert engines(stages) == [TF if gathers_in == TF else "kernels", ORT]
    assert [s["engine"] for s in stages if "ResourceGather" in s["ops"]] == [gathers_in]


def transformer(layers, x):
    x = layers.Embedding(50, 32, mask_zero=True)(x)
    x = layers.LayerNormalization()(x + layers.MultiHeadAttention(4, 8)(x, x, use_causal_mask=True))
    x = layers.Dense(32)(layers.Dropout(0.1)(layers.Dense(64, "gelu")(x)))
    return layers.GlobalAveragePooling1D()(layers.LayerNormalization(epsilon=1e-6)(x))


def sequence(layers, x):
    x = layers.Conv1D(16, 3, padding="causal", dilation_rate=2)(layers.Embedding(50, 16)(x))
    x = layers.MaxPooling1D()(layers.ReLU()(layers.BatchNormalization()(x)))
    x = layers.SeparableConv1D(16, 3, padding="same", activation="swish")(x)
    return layers.GlobalMaxPooling1D()(layers.Conv1DTranspose(8, 3, 2)(x))


def image(layers, x):
    x = layers.Conv2D(32, 3, 2, "same")(layers.Rescaling(1 / 255)(layers.Resizing(16, 16)(x)))
    y = layers.Conv2D(32, 3, padding="same", groups=4)(layers.BatchNormalization()(x))
    y = layers.DepthwiseConv2D(3, padding="same", dilation_rate=2)(layers.PReLU("ones")(y))
    y = layers.UpSampling2D()(layers.AveragePooling2D(2)(layers.GroupNormalization(4)(y)))
    y = layers.Conv2DTranspose(4, 3, 2, "same")(layers.Concatenate()([x, y]))
    return layers.Dense(3, "softmax")(layers.Flatten()(layers.Cropping2D(1)(y)))


@pytest.mark.all
@pytest.mark.parametrize("package", ["keras", "tf_keras"])
@pytest.mark.parametrize("network", [transformer, sequence, image])
def test_stock_keras_layers_need_no_cut(package, network, g, saved, tmp_path):
    keras = pytest.importorskip(package)
    value = (
        g.values([3, 20, 20, 3], high=255) if network is image else g.values([3, 12], "int32", 0)
    )
    x = keras.Input([None, None, 3] if network is image else [None], dtype=value.dtype.name)
    keras.Model(x, network(keras.layers, x)).export(str(tmp_path))

    stages = saved(value)

    assert engines(stages) == [ORT], stages
    if network is transformer:
        ops = stages[0]["ops"]
        assert (ops["LayerNorm"], ops["Attention"]) == (2, 1)
        # GELU is part of its dense layer.
        assert not {"Erf", "Erfc", "Gelu"} & set(ops)
