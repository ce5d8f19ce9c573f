"""Seeded graphs for each of our own ops. A case takes a `Columns` and returns its outputs."""

import numpy as np
import tensorflow as tf

from tests.engine.cases import Graph

raw = tf.raw_ops
KERNEL_CASES = {}
INTEGERS = ["int8", "uint8", "int16", "int32", "int64"]
FLOATS = ["float32", "float64"]
NUMBERS = INTEGERS + FLOATS
ANY = [*NUMBERS, "bool", "string", "string", "string"]
WORDS = [b"", b"a", b"b", b"a\0", b"\xff\xfe", "żółw".encode(), b"[UNK]", b"long" * 40]


def edges(dtype):
    if dtype.kind in "iu":
        limits = np.iinfo(dtype)
        wanted = [-1, 0, 5, 2**24 + 1, 2**31, 2**53 + 1, limits.min, limits.max]
        return [value for value in wanted if limits.min <= value <= limits.max]
    return [np.nan, np.inf, -np.inf, -0.0, 1, -1e-40, 1e-40, 3e38] if dtype.kind == "f" else []


class Columns(Graph):
    def values(self, shape, dtype="float32", low=-4, high=4):
        if dtype == "string":
            return np.array(self.random.choice(np.array(WORDS, object), shape), object)
        return super().values(shape, dtype, max(low, 0) if dtype == "uint8" else low, high)

    def column(self, shape=None, dtypes=ANY, **bounds):
        """An input, all of whose sizes are open."""
        shape = self.shape(1, 2) if shape is None else shape
        value = self.values(shape, self.pick(*dtypes), **bounds)
        placeholder = tf.compat.v1.placeholder(tf.as_dtype(value.dtype), [None] * len(shape))
        self.feeds[placeholder] = value
        return placeholder

    def operands(self, *dtypes):
        """Inputs that broadcast to one shape, the first of which has it."""
        shape = self.shape(1, 2)
        others = [shape, [], shape[-1:], [*shape[:-1], 1]]
        shapes = [shape, *(self.pick(*others) for _ in dtypes[1:])]
        return [self.column(shape, [dtype]) for shape, dtype in zip(shapes, dtypes, strict=True)]

    def moved(self, least=1):
        """An input to rearrange. ONNX Runtime would take the usual types if the rank is high."""
        return self.column(self.shape(least, 4), ["string", "float64", "uint8", "int16"])

    def calls(self):
        """The ordinary call, those with an edge value in one element, and those with none."""
        values = list(self.feeds.values())
        yield values
        for index, value in enumerate(values):
            for edge in edges(value.dtype):
                changed = value.copy()
                changed.flat[self.random.integers(changed.size)] = edge
                yield [*values[:index], changed, *values[index + 1 :]]
        yield [value[:0] if value.ndim else value for value in values]
        yield [value[..., :0] if value.ndim else value for value in values]


def case(function):
    KERNEL_CASES[function.__name__] = function
    return function


@case
def arithmetic(g):
    x, y = g.operands(*[g.pick("int16", "int32", "int64")] * 2)[:: g.pick(1, -1)]
    return x + y, x - y, x * y, tf.minimum(x, y), tf.maximum(x, y)


@case
def division(g):
    x, y = g.operands(*[g.pick("int32", "int64")] * 2)
    g.feeds[y][g.feeds[y] == 0] = 2
    # The least integer, divided by -1, would end TensorFlow's process.
    y = tf.where(tf.equal(y, -1), tf.ones_like(y) * -3, y)
    return x // y, x % y, x // -3, x % 3


@case
def comparisons(g):
    x, y = g.operands(*[g.pick(*NUMBERS)] * 2)
    return tf.equal(x, y), tf.not_equal(x, y), x < y, x <= y, x > y, x >= y


@case
def equal_strings(g):
    x, y = g.operands("string", "string")
    is_empty = raw.Equal(x=x, y="", incompatible_shape_error=False)
    return tf.equal(x, y) & ~is_empty, tf.not_equal(x, y) | is_empty


@case
def missing_values(g):
    x = g.column(dtypes=FLOATS)
    return tf.where(tf.math.is_nan(x), tf.zeros_like(x), x)


@case
def select(g):
    dtype, shape = g.pick(*ANY), g.shape(2, 2)
    condition, yes, no = g.operands("bool", dtype, dtype)
    rows = g.column(g.pick(shape, shape[:1], []), ["bool"])
    older = raw.Select(condition=rows, x=g.column(shape, [dtype]), y=g.column(shape, [dtype]))
    return tf.where(condition, yes, no), older


@case
def casts(g):
    x, y = g.column(dtypes=[*INTEGERS, "bool"]), g.column(dtypes=FLOATS)
    tame = tf.where(tf.math.logical_and(y > -1, y < 100), y, 0)
    return (
        [tf.cast(x, to) for to in [*NUMBERS, "bool"]],
        [tf.cast(y, to) for to in [*FLOATS, "bool"]],
        [tf.cast(tame, to) for to in INTEGERS],
    )


@case
def reductions(g):
    x = g.column(dtypes=["int32", "int64"])
    how = {"axis": g.pick(None, 0, -1), "keepdims": g.flip()}
    numbers = [op(x, **how) for op in (tf.reduce_sum, tf.reduce_prod, tf.reduce_min, tf.reduce_max)]
    return numbers, tf.reduce_all(x > 0, **how), tf.reduce_any(x > 0, **how)


@case
def reshapes(g):
    x = g.moved()
    axis = g.axis(x.shape.rank + 1)
    return (
        tf.shape(x),
        tf.size(x, tf.int64),
        tf.reshape(x, [-1]),
        tf.reshape(x, [tf.shape(x)[0], -1]),
        tf.squeeze(tf.expand_dims(x, axis), axis),
        tf.squeeze(x),
    )


@case
def declared_shapes(g):
    return tf.ensure_shape(g.column([3, 2], ["string"]), [None, 2])


@case
def joins(g):
    x = g.moved()
    y = g.column(g.feeds[x].shape, [x.dtype.name])
    axis = g.axis(x.shape.rank)
    return tf.concat([x, y, x], axis), tf.stack([x, y], g.axis(x.shape.rank + 1))


@case
def cuts(g):
    x = g.moved()
    axis = g.axis(x.shape.rank)
    halves = tf.split(tf.concat([x, x], axis), 2, axis)
    return halves, tf.unstack(x, g.feeds[x].shape[axis], axis)


@case
def repeats(g):
    x = g.moved()
    return (
        tf.tile(x, [g.between(1, 3) for _ in x.shape]),
        tf.broadcast_to(x, tf.concat([[2], tf.shape(x)], 0)),
        tf.fill(tf.shape(x), "a"),
    )


@case
def slices(g):
    x = g.moved(2)

    def item():
        start, stop = (g.pick(None, g.between(-6, 6)) for _ in range(2))
        return g.pick(slice(start, stop, g.pick(1, 1, 2, -1, -2)), slice(start, stop), 0, -1, None)

    forms = [lambda: (item(),), lambda: (item(), item()), lambda: (item(), ..., item())]
    return [x[form()] for form in forms for _ in range(4)]


@case
def gather(g):
    x = g.moved()
    axis = g.axis(x.shape.rank)
    indices = g.column(None, ["int32", "int64"], low=0, high=g.feeds[x].shape[axis] - 1)
    return tf.gather(x, indices, axis=axis)


@case
def where(g):
    return tf.where(g.column(g.shape(), ["bool"]))


@case
def as_string(g):
    x = g.column(dtypes=FLOATS)
    exact = [tf.as_string(g.column(dtypes=dtypes)) for dtypes in (INTEGERS, ["bool"])]
    return exact, tf.as_string(x), tf.as_string(x, g.between(0, 3))


@case
def string_join(g):
    x = g.column(dtypes=["string"])
    return tf.strings.join([x, "-", g.column(g.feeds[x].shape, ["string"])], g.pick("", "_X_"))


@case
def hashes_of_every_length(g):
    x = g.column([300], ["string"])
    g.feeds[x][:] = [g.random.bytes(length) for length in [*range(297), 1024, 1025, 70_000]]
    buckets, key = g.pick(2**63 - 1, 1_000_003), [g.between(0, 2**62), g.between(0, 99)]
    return (
        tf.strings.to_hash_bucket_fast(x, buckets),
        tf.strings.to_hash_bucket_strong(x, buckets, key),
    )


@case
def cross(g):
    columns = [g.column([3, g.between(1, 3)], ["string", "int64"]) for _ in range(g.between(1, 3))]
    crossed = tf.sparse.cross_hashed(columns, g.pick(0, 1000), g.pick(None, 7))
    return crossed.indices, crossed.values, crossed.dense_shape, tf.sparse.to_dense(crossed)


@case
def sparse_to_dense(g):
    indices = g.column([3, 2], ["int64"])
    g.feeds[indices][:] = [[0, 1], [0, 4], [2, 0]]
    values = g.column(g.pick([], [3]), ["float32", "int64"])
    return raw.SparseToDense(
        sparse_indices=indices,
        output_shape=tf.constant([3, 5], tf.int64),
        sparse_values=values,
        default_value=tf.constant(9, values.dtype),
    )


@case
def bucketize(g):
    boundaries = [-2, 0, 1, 1, 2.5, 2**24, 2**31, 2**53]
    inputs = [g.column(dtypes=[dtype]) for dtype in [*FLOATS, "int32", "int64"]]
    return [raw.Bucketize(input=x, boundaries=boundaries) for x in inputs]


@case
def one_hot(g):
    x = g.column([5], ["uint8", "int32", "int64"])
    return tf.one_hot(x, 3, dtype=g.pick("float32", "float64", "int64")), tf.one_hot(x, 4, 2, -1)


@case
def bincount(g):
    # TensorFlow looks for the sign of an index in its low 32 bits.
    x = tf.maximum(g.column(dtypes=["int32", "int64"], low=0), -9)
    dtype, size = g.pick(*FLOATS, "int32", "int64"), tf.constant(4, x.dtype)
    weights, none = tf.cast(x % 7, dtype), tf.zeros([0], dtype)
    return [
        raw.DenseBincount(input=x, size=size, weights=terms, binary_output=is_binary)
        for terms, is_binary in [(none, True), (none, False), (weights, False)]
    ]


@case
def assertions(g):
    x, number = g.column(dtypes=["string"]), g.column(dtypes=["int64"], low=0)
    checks = [tf.debugging.assert_none_equal(x, "c"), tf.debugging.assert_non_negative(number)]
    with tf.control_dependencies(checks):
        return number + 1
