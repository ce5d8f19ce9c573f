"""Cases for products, convolutions, pools and norms, and for what is fused."""

import math
import string

import numpy as np
import tensorflow as tf

from tests.engine.cases import CASES, case, raw


@case
def product(g):
    (m, k, n), flags = g.shape(3, 3), (g.flip(), g.flip())
    x = g.input([*g.shape(0, 2), *[m, k][:: -1 if flags[0] else 1]])
    shape = [k, n][:: -1 if flags[1] else 1]
    return tf.matmul(x, g.pick(g.weights(*shape), g.input(shape), g.input([1, *shape])), *flags)


@case
def dense_layer(g):
    x = g.input([*g.shape(1, 3), 6], known=[-1])
    y = tf.tensordot(x, g.weights(6, 9), 1) + g.weights(9)
    return g.pick(tf.nn.relu, tf.tanh, tf.nn.relu6)((y - g.weights(9)) * g.weights(9) / 3.0)


@case
def flattened_image(g):
    x = g.input([2, 4, 5, 3], known=[1, 2, 3])
    x = tf.nn.conv2d(x, g.weights(3, 3, 3, g.pick(6, 16, 32)), 1, "SAME")
    count = math.prod(x.shape[1:])
    return tf.reshape(x, [g.pick(-1, tf.shape(x)[0]), count]) @ g.weights(count, 7)


@case
def einsum(g):
    equations = "abc,cde->abde abcd,cde->abe aecd,abcd->acbe acbe,aecd->abcd ...a,ab->...b ab,ab->a"
    equations += (
        " ...ab,...cb->...ac a,b->ba abc,dcb->da abc,ade->abcde abc->cab ab,b->a abc,abc->b"
    )
    sizes, results = {label: g.between(2, 4) for label in string.ascii_lowercase}, []
    for equation in equations.split():
        terms = equation.split("->")[0].replace("...", "yz").split(",")
        shapes = [[sizes[label] for label in term] for term in terms]
        operands = [g.input(shapes[0]), *(g.pick(g.input(s), g.weights(*s)) for s in shapes[1:])]
        results.append(raw.Einsum(inputs=operands, equation=equation))
    return results


def epilogue(g, y):
    """What may follow a convolution."""
    channels, tanh = y.shape[-1], tf.tanh
    if g.flip():
        y = tf.nn.bias_add(y, g.weights(channels))
    if g.flip():
        gain, offset, mean, spread = (g.weights(channels) for _ in range(4))
        if y.shape.rank == 4 and g.flip():
            norm = tf.compat.v1.nn.fused_batch_norm
            y = norm(y, gain, offset, mean, spread**2, is_training=False)[0]
            # TensorFlow's optimiser would fuse a tanh after that into a kernel that it lacks.
            tanh = tf.nn.elu
        else:
            y = tf.nn.batch_normalization(y, mean, spread**2, offset, gain, 1e-3)
    return g.pick(tf.identity, tf.nn.relu, tf.nn.relu6, tf.nn.leaky_relu, tanh, hard_sigmoid)(y)


def hard_sigmoid(x):
    return tf.nn.relu6(x + 3.0) / 6.0


def geometry(g, rank):
    kernel = [g.between(1, 3) for _ in range(rank)]
    strides, dilations = g.pick((1, 1), (2, 1), (1, 2))
    # TensorFlow wraps a dilated 3-D convolution in ops that are not covered.
    dilations = 1 if rank == 3 else dilations
    return kernel, {"strides": strides, "dilations": dilations, "padding": g.pick("SAME", "VALID")}


def convolve(g, rank):
    x, (kernel, options) = g.image(rank=rank), geometry(g, rank)
    weights = g.weights(*kernel, x.shape[-1], g.pick(1, 6, 16, 24))
    return epilogue(g, tf.nn.convolution(x, weights, **options))


for _rank in (1, 2, 3):
    CASES[f"convolution_{_rank}d"] = lambda g, rank=_rank: convolve(g, rank)


@case
def padded_convolution(g):
    x, pads = g.image(), [[0, 0], *g.values([2, 2], "int32", 0, 3).tolist(), [0, 0]]
    weights, stride = g.weights(3, 2, x.shape[-1], 12), g.between(1, 3)
    padded = tf.pad(x, pads)
    return padded, tf.nn.conv2d(padded, weights, stride, "VALID"), tf.nn.conv2d(x, weights, 2, pads)


@case
def dilated_by_blocks(g):
    rank = g.between(1, 2)
    x = g.image(rank=rank)
    weights = g.weights(*[3] * rank, x.shape[-1], 8)
    padding, rate = g.pick("SAME", "VALID"), [g.between(2, 3)] * rank
    return tf.compat.v1.nn.convolution(x, weights, padding, dilation_rate=rate, name="dilated")


@case
def depthwise(g):
    x, (kernel, options) = g.image(), geometry(g, 2)
    weights, stride = g.weights(*kernel, x.shape[-1], g.pick(1, 1, 2)), options["strides"]
    y = tf.nn.depthwise_conv2d(
        x, weights, [1, stride, stride, 1], options["padding"], dilations=[options["dilations"]] * 2
    )
    return epilogue(g, y)


@case
def grouped(g):
    groups, inputs, outputs = g.pick(2, 3, 8, 16), g.pick(1, 2, 4, 16), g.pick(1, 4, 16)
    weights = g.weights(3, 3, inputs, groups * outputs)
    return epilogue(g, tf.nn.conv2d(g.image(groups * inputs), weights, g.between(1, 2), "SAME"))


@case
def transposed(g):
    x, kernel, stride = g.image(), g.between(1, 4), g.between(1, 3)
    padding, sizes = g.pick("SAME", "VALID"), tf.shape(x)
    more = 0 if padding == "SAME" else max(kernel - stride, 0)
    shape = [sizes[0], sizes[1] * stride + more, sizes[2] * stride + more, 5]
    return tf.nn.conv2d_transpose(
        x, g.weights(kernel, kernel, 5, x.shape[-1]), shape, stride, padding
    )


@case
def transposed_as_decoders_use_it(g):
    """Results that are whole strides long, which are computed as a convolution for each phase."""
    x, strides = g.image(g.pick(5, 16, 20)), [g.between(1, 3), g.between(1, 3)]
    kernel, channels = [stride + g.between(0, 3) for stride in strides], g.pick(1, 16, 24)
    rows, height, width, _ = tf.unstack(tf.shape(x))
    shape = [rows, height * strides[0], width * strides[1], channels]
    y = tf.nn.conv2d_transpose(x, g.weights(*kernel, channels, x.shape[-1]), shape, strides, "SAME")
    y = epilogue(g, y)
    return y, tf.nn.conv2d(tf.concat([y, -y], -1), g.weights(1, 1, 2 * channels, 3), 1, "SAME")


@case
def pool(g):
    rank, kernel = g.between(1, 3), g.between(2, 3)
    options = kernel, g.between(1, kernel), g.pick("SAME", "VALID")
    x = g.image(rank=rank)
    return tf.nn.max_pool(x, *options), tf.nn.avg_pool(x, *options)


@case
def global_pool(g):
    rank = g.between(1, 2)
    x, over = g.image(rank=rank), list(range(1, rank + 1))
    return tf.reduce_mean(x, over, g.flip()), tf.reduce_max(x, over, g.flip())


@case
def blocks_of_a_network(g):
    x = g.image(rank=g.between(1, 2))
    rank, channels = x.shape.rank - 2, x.shape[-1]

    def layer(x, size):
        return tf.nn.convolution(x, g.weights(*[size] * rank, channels, channels), padding="SAME")

    summed = tf.nn.relu(layer(x, 3) + g.weights(channels) + x)
    excited = summed * tf.sigmoid(layer(tf.reduce_mean(summed, range(1, rank + 1), True), 1))
    joined = tf.concat([excited * 0.5 - layer(x, 1), x], -1)
    return epilogue(g, (joined - g.weights(2 * channels)) * g.weights(2 * channels))


@case
def resize(g):
    x, sizes = g.image(), g.sizes([g.between(1, 30), g.between(1, 30)])
    if None not in x.shape[1:] and g.flip():
        sizes = [2 * x.shape[1], 4 * x.shape[2]]
    mode = g.pick({}, {"align_corners": True}, {"half_pixel_centers": True})
    return [
        op(images=x, size=sizes, **mode) for op in (raw.ResizeBilinear, raw.ResizeNearestNeighbor)
    ]


@case
def pixels(g):
    x = g.input([2, 4, 6, 8], known=[-1])
    normalized = tf.nn.lrn(x, g.between(1, 3), 2.0, 0.1, 0.75)
    return tf.nn.depth_to_space(x, 2), tf.nn.space_to_depth(x, 2), normalized


@case
def batch_norm(g):
    vectors = [g.weights(3) for _ in range(4)]
    options = {"is_training": g.flip(), "data_format": g.pick("NHWC", "NCHW")}
    if options["is_training"]:
        vectors = vectors[:2]
    vectors[-1] = vectors[-1] ** 2
    return tf.compat.v1.nn.fused_batch_norm(g.input([2, 3, 4, 3]), *vectors, **options)[0]


# Each of these must become the one node that it names.
def fused(op):
    def register(function):
        function.fused = op
        return case(function)

    return register


@fused("Gelu")
def gelu(g):
    x = g.input([5, 9])
    return g.pick(
        lambda: tf.nn.gelu(x),
        lambda: x * (0.5 * (1.0 + tf.math.erf(x / tf.sqrt(2.0)))),
        lambda: 0.5 * x * (tf.math.erf(x * 0.7071067811865476) + 1.0),
    )()


@fused("TanhGelu")
def tanh_gelu(g):
    x = g.input([5, 9])
    return g.pick(
        lambda: tf.nn.gelu(x, approximate=True),
        lambda: 0.5 * x * (1.0 + tf.tanh(x * 0.7978845608 * (1.0 + 0.044715 * x * x))),
        lambda: x * (0.5 * (1.0 + tf.tanh(tf.sqrt(2 / math.pi) * (x + 0.044715 * x**3)))),
    )()


@fused("Swish")
def swish(g):
    x = g.input()
    return g.pick(lambda: tf.nn.silu(x), lambda: tf.sigmoid(1.702 * x) * x)()


@fused("HardSwish")
def hard_swish(g):
    x = g.input()
    return x * tf.nn.relu6(x + 3.0) * (1 / 6)


@fused("LayerNorm")
def layer_norm(g):
    x, gain, offset = g.input([*g.shape(1, 2), 24], known=[-1]), g.weights(24), g.weights(24)
    mean, variance = tf.nn.moments(x, [-1], keepdims=True)
    inverse = tf.math.rsqrt(variance + 1e-6) * gain
    spread = tf.sqrt(tf.reduce_mean(tf.square(x - mean), -1, True) + 1e-5)
    return g.pick(
        lambda: tf.nn.batch_normalization(x, mean, variance, offset, gain, 1e-12),
        lambda: x * inverse + (-mean * inverse + offset),
        lambda: gain * ((x - mean) / spread) + offset,
        lambda: (x - mean) * inverse + offset,
    )()


def attention_mask(g, rows, tokens):
    """1 for each token that counts, with holes. Each row has one."""
    kept = g.values([rows, tokens], "bool")
    kept[:, 0] = True
    return tf.cast(g.feed(kept.astype("int32")), tf.float32)[:, None, None, :]


@case
def attention(g):
    """As `transformers` spells it, over one sequence or two."""
    rows, heads, size = g.between(1, 3), g.between(1, 3), g.pick(4, 8, 32)
    lengths = [g.pick(5, 8, 16) for _ in range(2)]
    own, other = (g.input([rows, tokens, 12], known=[-1]) for tokens in lengths)
    other, tokens = g.pick((own, lengths[0]), (own, lengths[0]), (other, lengths[1]))

    def split(x):
        x = tf.tensordot(x, g.weights(12, heads * size), 1) + g.weights(heads * size)
        return tf.transpose(tf.reshape(x, [tf.shape(own)[0], -1, heads, size]), [0, 2, 1, 3])

    q, k, v, mask = split(own), split(other), split(other), attention_mask(g, rows, tokens)
    if g.flip():
        scores = tf.matmul(q, k, transpose_b=True) / math.sqrt(size) + (1 - mask) * -1e4
    else:
        scores = (q * size**-0.5) @ tf.transpose(k, [0, 1, 3, 2]) - 1e9 * (1 - mask)
    return tf.transpose(tf.nn.softmax(scores + 1e-9) @ v, [0, 2, 1, 3])


@case
def attention_by_einsum(g):
    """As Keras spells it."""
    x = g.input([2, 7, 12], known=[-1])
    q, k, v = (tf.einsum("abc,cde->abde", x, g.weights(12, 3, 8)) for _ in range(3))
    scores = tf.einsum("aecd,abcd->acbe", k, q * 8**-0.5)
    scores += g.pick(0.0, (1 - attention_mask(g, 2, 7)) * -1e9)
    return tf.einsum("acbe,aecd->abcd", tf.nn.softmax(scores), v)


@case
def residual_block(g):
    def dense(x, units):
        return tf.tensordot(x, g.weights(x.shape[-1], units), 1) + g.weights(units)

    x = g.input([2, 5, 16], known=[-1])
    x += dense(tf.nn.gelu(dense(x, 24), approximate=g.flip()), 16)
    mean, variance = tf.nn.moments(x, [-1], keepdims=True)
    return tf.nn.batch_normalization(x, mean, variance, g.weights(16), g.weights(16), 1e-5)


@case
def windows_with_uneven_pads(g):
    x = g.input([2, 8, 7, 4], known=[1, 2, 3])
    pools = [
        pool(x, size, 2, "SAME") for pool in (tf.nn.avg_pool, tf.nn.max_pool) for size in (2, 3)
    ]
    return *pools, tf.nn.conv2d_transpose(x, g.weights(3, 3, 5, 4), [2, 16, 14, 5], 2)


def features(g, shape):
    """A first layer's result, over sizes that are known or not."""
    x = g.input([*shape[:-1], 3], known=g.pick([-1], range(1, len(shape))), low=-1, high=1)
    return tf.nn.convolution(x, g.weights(*[1] * (len(shape) - 2), 3, shape[-1]))


@case
def wide_convolutions_of_3_by_3(g):
    """Those that go to Winograd's kernel, over odd sizes and with each epilogue."""
    channels = g.pick(16, 20, 48)
    x = features(g, [g.between(1, 5), g.between(7, 23), g.between(7, 14), channels])
    x = tf.nn.relu(x + tf.nn.conv2d(x, g.weights(3, 3, channels, channels), 1, "SAME"))
    padding = g.pick("SAME", "VALID", [[0, 0], [2, 0], [1, 2], [0, 0]])
    return epilogue(g, tf.nn.conv2d(x, g.weights(3, 3, channels, g.pick(17, 64, 96)), 1, padding))


@case
def wide_convolutions_of_any_size(g):
    """Those that go to Winograd's kernel along one axis."""
    kernel = g.pick([1, 7], [7, 1], [5, 5], [3, 3], [3], [4], [11])
    dilation = 2 if kernel == [3, 3] else g.pick(1, 1, 3)
    sizes = [size * dilation + g.between(36, 50) for size in kernel]
    x = features(g, [g.between(1, 3), *sizes, g.pick(16, 20)])
    weights, padding = g.weights(*kernel, x.shape[-1], g.pick(65, 112)), g.pick("SAME", "VALID")
    return epilogue(g, tf.nn.convolution(x, weights, padding=padding, dilations=dilation))


@case
def convolutions_after_a_join_a_norm_or_a_gate(g):
    x = features(g, [g.between(1, 3), g.between(7, 15), g.between(7, 15), 32])

    def convolved(x, filters):
        size = g.pick(1, 1, 3)
        y = tf.nn.conv2d(x, g.weights(size, size, x.shape[-1], filters), 1, "SAME")
        return g.pick(tf.identity, tf.nn.silu, tf.nn.gelu, tf.sigmoid, hard_swish_by_gate)(y)

    for filters in 16, 32, 21:
        normed = x * g.weights(x.shape[-1]) + g.weights(x.shape[-1])
        x = tf.concat([x, convolved(g.pick(tf.nn.relu, tf.identity)(normed), filters)], -1)
    gate = tf.sigmoid(tf.reduce_mean(x, [1, 2], keepdims=True))
    return convolved(x, 17), convolved(g.pick(x * gate, gate * x), 40)


def hard_swish_by_gate(x):
    return x * hard_sigmoid(x)


@case
def buckets_of_relative_positions(g):
    """As T5 and MPNet find them: the logarithm of 0 is cast, and then passed over."""
    distance = g.feed(np.append(g.values([20], "int32", 0, 40), np.int32(0)))
    far = 8 + tf.cast(tf.math.log(tf.cast(distance, tf.float32) / 8) * 2.885, tf.int32)
    return tf.where(distance < 8, distance, tf.minimum(far, 15))


@case
def one_token_of_a_sequence(g):
    def dense(x, units):
        return tf.tensordot(x, g.weights(x.shape[-1], units), 1) + g.weights(units)

    rows, tokens = g.between(1, 3), g.between(1, 6)
    x, other = (g.input([rows, tokens, 8], known=[-1]) for _ in range(2))
    x = dense(x, 8) + g.pick(other, g.weights(1, tokens, 8), g.weights(tokens, 8), other[:, :1])
    hidden = tf.nn.gelu(dense(x, 12))
    y = x + dense(hidden, 8)
    token = g.pick(y[:, 0], y[:, -1, :], y[:1, 0, 2:], tf.gather(y, 0, axis=1), y[:, tokens // 2])
    return [token, *g.pick([], [], [hidden], [y[:, -1]])]
