"""Servers on 127.0.0.1: a stand-in for TensorFlow Serving with switches, and the real one.

The stand-in is the official stubs over a TensorFlow session. It refuses what Serving's `Predict`
and its batching refuse, under the same codes and in the words that a client can go by.

`python -m tests.support.serving MODEL SECONDS MOST_ROWS` serves one model until its input closes.
"""

import collections
import contextlib
import dataclasses
import random
import subprocess
import sys
import threading
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor

import grpc
import numpy as np
import tensorflow as tf
from tensorflow_serving.apis import get_model_metadata_pb2, predict_pb2
from tensorflow_serving.apis import prediction_service_pb2_grpc as stubs

from tests.support import commands

Code = grpc.StatusCode
v1 = tf.compat.v1
CODES = {code.value[0]: code for code in Code}
# The list that Serving answers in, for the types that do not use `int_val`.
LISTS = {
    tf.float32: "float_val",
    tf.float64: "double_val",
    tf.int64: "int64_val",
    tf.uint32: "uint32_val",
    tf.uint64: "uint64_val",
    tf.bool: "bool_val",
    tf.string: "string_val",
    tf.float16: "half_val",
    tf.bfloat16: "half_val",
    tf.complex64: "scomplex_val",
    tf.complex128: "dcomplex_val",
}


@dataclasses.dataclass
class Switches:
    """How the stand-in behaves. A test may change them while a job runs."""

    delay: float = 0
    # The share of calls that fail, each with one of the three codes of a server in trouble.
    failing: float = 0
    most_rows: int | None = None
    answers_in_content: bool = False
    token: str | None = None
    # Whether a rejected call takes with it the others that were in flight, as in one batch.
    shares_rejections: bool = False
    # Is given each `Predict` call's number, request and context before it is served.
    before: Callable | None = None
    # May change each reply.
    tamper: Callable | None = None


@dataclasses.dataclass
class Seen:
    """What the stand-in's `Predict` was sent."""

    # The header `authorization` of each call, those for metadata too.
    credentials: set = dataclasses.field(default_factory=set)
    sizes: list = dataclasses.field(default_factory=list)
    versions: set = dataclasses.field(default_factory=set)
    last: object = None
    in_flight: int = 0
    most_in_flight: int = 0
    failed: int = 0


class Version:
    def __init__(self, path):
        self.session = v1.Session(graph=tf.Graph())
        with self.session.graph.as_default():
            self.signatures = v1.saved_model.load(self.session, ["serve"], str(path)).signature_def


class StandIn(stubs.PredictionServiceServicer):
    """`credentials` are for TLS, and `options` are gRPC's."""

    def __init__(self, credentials=None, options=(), port=0):
        self.models, self.labels = collections.defaultdict(dict), {}
        self.credentials, self.port, self.lock = credentials, port, threading.Lock()
        self.options = {"grpc.max_receive_message_length": -1, **dict(options)}
        self.reset()
        self.start()

    def reset(self):
        self.switches, self.seen, self.random = Switches(), Seen(), random.Random(0)
        self.rejected_at = 0

    def start(self):
        """On the port that it had before, if any."""
        self.server = grpc.server(ThreadPoolExecutor(64), options=self.options.items())
        stubs.add_PredictionServiceServicer_to_server(self, self.server)
        address = f"127.0.0.1:{self.port}"
        if self.credentials:
            self.port = self.server.add_secure_port(address, self.credentials)
        else:
            self.port = self.server.add_insecure_port(address)
        self.server.start()

    def stop(self):
        self.server.stop(None).wait()

    def serve(self, name, path, version=1):
        """Loads a SavedModel, and returns its address."""
        self.models[name][version] = Version(path)
        return f"{'grpcs' if self.credentials else 'grpc'}://127.0.0.1:{self.port}/{name}"

    def find(self, spec, answer, context):
        sent = dict(context.invocation_metadata()).get("authorization")
        self.seen.credentials.add(sent)
        if self.switches.token and sent != f"Bearer {self.switches.token}":
            context.abort(Code.UNAUTHENTICATED, f"'{sent}' is not welcome")
        versions = self.models[spec.name]
        number = spec.version.value if spec.HasField("version") else max(versions, default=None)
        if label := spec.version_label:
            if label not in self.labels:
                context.abort(
                    Code.INVALID_ARGUMENT, f"Unrecognized servable version label: {label}"
                )
            number = self.labels[label]
        if number not in versions:
            context.abort(Code.NOT_FOUND, f"Servable not found for request: {spec.name}")
        answer.name, answer.version.value = spec.name, number
        return versions[number]

    def GetModelMetadata(self, request, context):
        if list(request.metadata_field) != ["signature_def"]:
            context.abort(Code.INVALID_ARGUMENT, "only signature_def is supported")
        reply = get_model_metadata_pb2.GetModelMetadataResponse()
        found = self.find(request.model_spec, reply.model_spec, context).signatures
        reply.metadata["signature_def"].Pack(
            get_model_metadata_pb2.SignatureDefMap(signature_def=found)
        )
        return reply

    def Predict(self, request, context):
        seen, switches = self.seen, self.switches
        shapes = [proto.tensor_shape.dim for proto in request.inputs.values()]
        rows = max((shape[0].size for shape in shapes if shape), default=1)
        with self.lock:
            seen.sizes.append(rows)
            seen.versions.add(request.model_spec.version.value)
            seen.last, seen.in_flight, number = request, seen.in_flight + 1, len(seen.sizes)
            seen.most_in_flight = max(seen.most_in_flight, seen.in_flight)
            fails = self.random.random() < switches.failing
            seen.failed += fails
        try:
            if switches.before:
                switches.before(number, request, context)
            if fails:
                codes = [Code.UNAVAILABLE, Code.RESOURCE_EXHAUSTED, Code.DEADLINE_EXCEEDED]
                context.abort(codes[number % 3], "not now")
            if rows > (switches.most_rows or rows):
                words = f"is larger than maximum input batch size {switches.most_rows}"
                context.abort(Code.INVALID_ARGUMENT, f"Task size {rows} {words}")
            return self.predict(request, context)
        finally:
            with self.lock:
                seen.in_flight -= 1

    def predict(self, request, context):
        reply, switches, start = predict_pb2.PredictResponse(), self.switches, time.monotonic()
        version = self.find(request.model_spec, reply.model_spec, context)
        name = request.model_spec.signature_name or "serving_default"
        if name not in version.signatures:
            context.abort(Code.FAILED_PRECONDITION, f"signature {name} not found")
        signature = version.signatures[name]
        given, keys = {**signature.defaults, **request.inputs}, list(request.output_filter)
        if set(given) != set(signature.inputs):
            context.abort(Code.INVALID_ARGUMENT, "input size does not match signature")
        if len(set(keys) & set(signature.outputs)) < len(keys):
            context.abort(Code.INVALID_ARGUMENT, "unknown or duplicate output tensor alias")
        if any(given[key].dtype != info.dtype for key, info in signature.inputs.items()):
            context.abort(Code.INVALID_ARGUMENT, "Expects arg[0] to be of another type")
        feeds = {info.name: tf.make_ndarray(given[key]) for key, info in signature.inputs.items()}
        fetches = {key: signature.outputs[key].name for key in keys or signature.outputs}
        for name in set(feeds) & set(fetches.values()):
            context.abort(Code.INVALID_ARGUMENT, f"{name} is both fed and fetched.")
        # Serving passes on TensorFlow's bytes, and cuts them wherever the 1,024th falls.
        try:
            outputs = version.session.run(fetches, feeds)
        except UnicodeDecodeError as error:
            context.abort(Code.INVALID_ARGUMENT, error.object[:1024])
        except tf.errors.OpError as error:
            self.rejected_at = time.monotonic()
            context.abort(
                CODES[error.error_code], (error.__cause__ or error).message.encode()[:1024]
            )
        time.sleep(switches.delay)
        if switches.shares_rejections and self.rejected_at > start:
            context.abort(Code.INVALID_ARGUMENT, "a bad value in the batch")
        for key, value in outputs.items():
            dtype = tf.as_dtype(signature.outputs[key].dtype)
            fill(reply.outputs[key], np.asarray(value), dtype, switches.answers_in_content)
        if switches.tamper:
            switches.tamper(reply)
        return reply


def fill(proto, value, dtype, in_content):
    if in_content and dtype == tf.string:
        proto.ParseFromString(tf.io.serialize_tensor(value).numpy())
        return
    proto.dtype = dtype.as_datatype_enum
    proto.tensor_shape.CopyFrom(tf.TensorShape(value.shape).as_proto())
    if in_content:
        proto.tensor_content = value.tobytes()
        return
    flat, name = value.ravel(), LISTS.get(dtype, "int_val")
    if name == "half_val":
        flat = flat.view(np.uint16)
    elif dtype.is_complex:
        flat = flat.view(dtype.real_dtype.as_numpy_dtype)
    elif dtype.is_quantized:
        flat = flat.view(dtype.name.removeprefix("q"))
    getattr(proto, name).extend(flat.tolist())


class RealServers:
    """A `tensorflow_model_server` for each model, with the stand-in's `serve` and `stop`."""

    def __init__(self, folder):
        self.folder, self.running = folder, contextlib.ExitStack()

    def serve(self, name, path, version=1):
        port = commands.free_port()
        base = self.folder / str(port)
        base.mkdir()
        (base / str(version)).symlink_to(path)
        # It has no flag for an address to bind to, so it listens on every interface.
        flags = [f"--port={port}", f"--model_name={name}", f"--model_base_path={base}"]
        process = commands.background("tensorflow_model_server", *flags, stderr=subprocess.DEVNULL)
        commands.wait_for_port(self.running.enter_context(process), port)
        return f"grpc://127.0.0.1:{port}/{name}"

    def stop(self):
        self.running.close()


if __name__ == "__main__":
    server = StandIn()
    server.switches = Switches(float(sys.argv[2]), most_rows=int(sys.argv[3]) or None)
    print(server.serve("model", sys.argv[1]), flush=True)
    sys.stdin.read()
    server.stop()
