"""Makes what a network's workload needs."""

import json
import shutil
import subprocess
import sys

import numpy as np

from benchmarks import environment, files
from benchmarks.networks import text


def export(network):
    def make(folder):
        inputs = network.make(folder, network.rows)
        files.write_parquet(network.data, {"id": np.arange(network.rows), **inputs})
        files.write_calls(folder, network.batches, lambda n: {k: v[:n] for k, v in inputs.items()})
        shapes = {name: values.shape[1:] for name, values in inputs.items()}
        (folder / "shapes.json").write_text(json.dumps(shapes))

    files.made(f"networks/{network.name}", make)


def convert(network):
    # With the native protobuf, tf2onnx never frees its copies of the weights: 20 GB for DistilBERT.
    variables = environment(PROTOCOL_BUFFERS_PYTHON_IMPLEMENTATION="python")
    command = [sys.executable, "-m", "benchmarks.networks.by_hand", network.name]
    subprocess.run(command, env=variables, check=True)


def compile_anew(network):
    """By this checkout, whatever an earlier one has left."""
    shutil.rmtree(network.compiled, ignore_errors=True)
    arguments = ["compile", network.model, "--output", network.compiled]
    subprocess.run([sys.executable, "-m", "tfscore", *arguments], env=environment(), check=True)


def prepare(network):
    export(network)
    files.made(f"converted/{network.name}", lambda _: convert(network))
    if network.name in text.SOURCES:
        files.made(f"sentences/{network.name}", lambda folder: text.write_trial(network, folder))
