"""Exports the models of the Rust tests into the folder given, with TensorFlow's own results.

Each case is a file NAME.case: a PredictLog whose request holds the inputs and whose response holds
what the Python API computed from them. Keys are those of the signature, or graph tensors.
"""

import json
import shutil
import sys
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import keras
import numpy as np
import tensorflow as tf
import tensorflow_text
import tf_keras

v1 = tf.compat.v1
ROOT = Path(sys.argv[1])
RANDOM = np.random.default_rng(0)
WORDS = np.array([b"pear", b"plum", b"apple"], dtype=object)


def floats(*shape: int) -> Any:
    return RANDOM.normal(size=shape).astype(np.float32)


def field(number: int, payload: bytes) -> bytes:
    """A length-delimited protobuf field: Serving's messages are not in TensorFlow's wheel."""
    length, varint = len(payload), b""
    while length > 127:
        length, varint = length >> 7, varint + bytes([length & 127 | 128])
    return bytes([number << 3 | 2]) + varint + bytes([length]) + payload


def tensor_map(number: int, tensors: Mapping[str, Any]) -> bytes:
    protos = {key: tf.make_tensor_proto(np.asarray(value)) for key, value in tensors.items()}
    return b"".join(
        field(number, field(1, key.encode()) + field(2, proto.SerializeToString()))
        for key, proto in protos.items()
    )


def case(name: str, inputs: Mapping[str, Any], outputs: Mapping[str, Any]) -> None:
    log = field(1, tensor_map(2, inputs)) + field(2, tensor_map(1, outputs))
    (ROOT / f"{name}.case").write_bytes(log)


def signature_case(name: str, *values: Any) -> None:
    loaded = tf.saved_model.load(str(ROOT / name))
    signature = loaded.signatures["serving_default"]
    inputs = dict(zip(sorted(signature.structured_input_signature[1]), values, strict=True))
    case(name, inputs, signature(**{key: tf.constant(value) for key, value in inputs.items()}))


def module(name: str, state: Any, function: Callable[..., Any], *specs: Any) -> None:
    root = tf.Module()
    root.state = state
    traced = tf.function(function, input_signature=specs, autograph=False)
    tf.saved_model.save(root, str(ROOT / name), signatures=traced)


def vocabulary() -> str:
    path = ROOT / "words.txt"
    path.write_text("apple\npear\n")
    return str(path)


def keras_models() -> None:
    for name, library in [("keras2", tf_keras), ("keras3", keras)]:
        layers = library.layers
        stack = [layers.Conv2D(4, 3), layers.BatchNormalization(), layers.ReLU()]
        stack += [layers.DepthwiseConv2D(2, depth_multiplier=2, use_bias=False)]
        stack += [layers.BatchNormalization(), layers.Flatten()]
        stack += [layers.Dropout(0.5), layers.Dense(3)]
        model = library.Sequential([library.Input((6, 6, 1)), *stack])
        model.set_weights([np.abs(floats(*weight.shape)) / 5 for weight in model.get_weights()])
        if library is keras:
            model.export(str(ROOT / name), verbose=False)
        else:
            model.save(str(ROOT / name))
        signature_case(name, floats(5, 6, 6, 1))
    tokens = tf_keras.Input((None,), dtype="int64")
    layers = [tokens, tf_keras.layers.Embedding(9, 4), tf_keras.layers.GRU(3)]
    tf_keras.Sequential(layers).save(str(ROOT / "recurrent"))
    signature_case("recurrent", RANDOM.integers(9, size=(2, 5)))
    untracked = keras.Sequential([keras.Input((2,)), keras.layers.Dense(1)])
    tf.saved_model.save(untracked, str(ROOT / "keras3_saved"))


def modules() -> None:
    vector, strings = tf.TensorSpec([None], name="x"), tf.TensorSpec([None], tf.string, "x")
    a, b = tf.Variable(2.0), tf.Variable(-3.0)
    module(
        "branches",
        [a, b],
        lambda x: {"y": tf.cond(x[0] > 0, lambda: x * a, lambda: x + b)},
        vector,
    )
    signature_case("branches", floats(3))
    module("counter", a, lambda x: {"y": x + a.assign_add(1.0)}, vector)
    module("random", a, lambda x: {"y": x * a + tf.random.uniform([])}, vector)
    line, whole = tf.lookup.TextFileIndex.LINE_NUMBER, tf.lookup.TextFileIndex.WHOLE_LINE
    words = tf.lookup.TextFileInitializer(vocabulary(), tf.string, whole, tf.int64, line)
    table, rows = tf.lookup.StaticHashTable(words, 2), tf.Variable(floats(3, 2))
    module("table", [table, rows], lambda x: {"y": tf.gather(rows, table.lookup(x))}, strings)
    signature_case("table", WORDS)
    module("text", None, lambda x: {"y": tensorflow_text.case_fold_utf8(x)}, strings)
    signature_case("text", np.array([b"Stra\xc3\x9fe"], dtype=object))
    module("parse", None, lambda x: {"y": tf.strings.to_number(x)}, strings)
    for version, factor in [(9, 1.0), (10, 5.0)]:
        a.assign(factor)
        module(f"versions/{version}", a, lambda x: {"y": x * a}, vector)
    shutil.copytree(ROOT / "versions/10", ROOT / "warm")
    (ROOT / "warm/assets.extra").mkdir()
    requests = ROOT / "warm/assets.extra/tf_serving_warmup_requests"
    with tf.io.TFRecordWriter(str(requests)) as writer:
        for signature in [b"", b"other", b"serving_default", b""]:
            request = field(1, field(3, signature)) + tensor_map(2, {"x": floats(2)})
            writer.write(field(6, field(1, request)))


def save_v1(session: Any, name: str, inputs: Any, outputs: Any, **options: Any) -> None:
    has_main_op = bool(v1.get_collection("saved_model_main_op"))
    builder = v1.saved_model.Builder(str(ROOT / name))
    infos = [
        {key: v1.saved_model.build_tensor_info(tensor) for key, tensor in side.items()}
        for side in (inputs, outputs)
    ]
    builder.add_meta_graph_and_variables(
        session,
        ["serve"],
        {"lone": v1.saved_model.build_signature_def(*infos)},
        assets_collection=v1.get_collection(v1.GraphKeys.ASSET_FILEPATHS),
        main_op=None if has_main_op else v1.tables_initializer(),
    )
    builder.add_meta_graph(["train", "gpu"])
    builder.save(**options)


def graph_models() -> None:
    config = v1.ConfigProto(allow_soft_placement=True)
    with tf.Graph().as_default(), v1.Session(config=config) as session:
        x, word = v1.placeholder(tf.float32, [None, 2], "x"), v1.placeholder(tf.string, [None], "w")
        with tf.device("/device:GPU:1"):
            kernel = v1.Variable(floats(2, 3), use_resource=False, name="kernel")
            hidden = tf.nn.relu(x @ kernel + v1.Variable(floats(3)), "hidden")
        line, whole = tf.lookup.TextFileIndex.LINE_NUMBER, tf.lookup.TextFileIndex.WHOLE_LINE
        words = tf.lookup.TextFileInitializer(vocabulary(), tf.string, whole, tf.int64, line)
        index = v1.lookup.StaticHashTable(words, -1).lookup(word)
        y = tf.add(hidden, tf.cast(index, tf.float32)[:, None], "y")
        best = tf.argmax(hidden, 1, name="best")
        aside = tf.multiply(x, v1.Variable(7.0), "aside")
        session.run([v1.global_variables_initializer(), v1.tables_initializer()])
        rows = floats(3, 2)
        results = session.run({"y": y, "best": best, "aside": aside}, {x: rows, word: WORDS})
        case("graph", {"x": rows, "w": WORDS}, {"y": results["y"]})
        case("aside", {"x:0": rows}, {"aside:0": results["aside"]})
        case("best", {"x": rows}, {"best": results["best"]})
        inner = floats(3, 3)
        case("inner", {"hidden:0": inner}, {"best:0": session.run(best, {hidden: inner})})
        save_v1(session, "graph", {"x": x, "w": word}, {"y": y})
        save_v1(session, "graph_text", {"x": x, "w": word}, {"y": y}, as_text=True)

        frozen = v1.graph_util.convert_variables_to_constants(session, session.graph_def, ["best"])
        for node in frozen.node:
            node.device = "/job:ps/task:3"
        tf.io.write_graph(frozen, str(ROOT), "frozen.pb", as_text=False)
        tf.io.write_graph(frozen, str(ROOT), "frozen.pbtxt")
        tf.io.write_graph(frozen, str(ROOT / "zoo"), "frozen_inference_graph.pb", as_text=False)
        names = {"input_names": ["x:0"], "output_names": ["best:0"]}
        (ROOT / "zoo/graph_meta.json").write_text(json.dumps(names))
        frozen.node[-1].op = "NoSuchOp"
        tf.io.write_graph(frozen, str(ROOT), "unknown_op.pb", as_text=False)

        v1.train.GradientDescentOptimizer(0.1).minimize(tf.reduce_sum(hidden))
        for collection in ["saved_model_main_op", "saved_model_assets"]:
            v1.get_default_graph().clear_collection(collection)
        saver = v1.train.Saver()
        session.run(kernel.assign(kernel + 1))
        saver.save(session, str(ROOT / "trained/model"), 9)
        session.run(kernel.initializer)
        saver.save(session, str(ROOT / "trained/model"), 10)
    shutil.move(ROOT / "trained", ROOT / "checkpoint")
    shutil.move(ROOT / "words.txt", ROOT / "checkpoint")


def odd_graphs() -> None:
    with tf.Graph().as_default(), v1.Session() as session:
        sparse = v1.sparse_placeholder(tf.float32, [None, 5], "s")
        ragged = v1.ragged.placeholder(tf.int64, 2, [], "r")
        save_v1(session, "composite", {"s": sparse, "r": ragged}, {"r": ragged + 1})
    with tf.Graph().as_default() as graph:
        numeric = "float32 float64 int32 uint8 int16 int8 complex64 int64 qint8 quint8 qint32"
        others = "bfloat16 qint16 quint16 uint16 complex128 float16 uint32 uint64 bool string"
        for dtype in f"{numeric} {others}".split():
            tf.identity(v1.placeholder(dtype, name=f"{dtype}_in"), f"{dtype}_out")
        tf.io.write_graph(graph, str(ROOT), "identity.pb", as_text=False)
    v1.disable_control_flow_v2()
    with tf.Graph().as_default(), v1.Session() as session:
        x = v1.placeholder(tf.float32, [None], "x")
        old, new = v1.Variable(1.5, use_resource=False), v1.Variable(floats(3))
        _, y = tf.while_loop(
            lambda i, _: i < 3, lambda i, y: (i + 1, y * old + tf.gather(new, i)), [0, x]
        )
        session.run(v1.global_variables_initializer())
        rows = floats(4)
        case("old_loop", {"x": rows}, {"y": session.run(y, {x: rows})})
        save_v1(session, "old_loop", {"x": x}, {"y": y})


keras_models()
modules()
graph_models()
odd_graphs()
