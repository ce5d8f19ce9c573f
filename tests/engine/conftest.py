"""Runs translations with nothing that would check them or fall back, in one process."""

import base64
import json
import subprocess
import sys

import pytest

from tests.support import ROOT


class Translator:
    """The program `native/core/examples/translate.rs`."""

    def __init__(self, process):
        self.process = process

    def run(self, model, feeds, fetches, calls, **options):
        """The stages, and for each call its outputs, or why it was left to TensorFlow."""
        import tensorflow as tf
        from tensorflow.core.framework.tensor_pb2 import TensorProto

        def encode(value):
            return base64.b64encode(tf.make_tensor_proto(value).SerializeToString()).decode()

        def decode(text):
            return tf.make_ndarray(TensorProto.FromString(base64.b64decode(text)))

        calls = [[encode(value) for value in call] for call in calls]
        request = {"model": str(model), "feeds": feeds, "fetches": fetches, "calls": calls}
        print(json.dumps({**request, **options}), file=self.process.stdin, flush=True)
        answer = json.loads(self.process.stdout.readline())
        assert "error" not in answer, answer["error"]
        results = [r if isinstance(r, str) else list(map(decode, r)) for r in answer["results"]]
        return answer["stages"], results


def start():
    program = ROOT / "target/release/examples/translate"
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen([program, sys.executable], **pipes) as process:
        yield Translator(process)


@pytest.fixture(scope="session")
def translator():
    build = ["cargo", "build", "--release", "--workspace", "--locked", "--examples"]
    subprocess.run(build, cwd=ROOT, check=True)
    yield from start()


@pytest.fixture
def new_translator(translator):
    """A process of its own, whose peak of memory no other test has raised."""
    yield from start()
