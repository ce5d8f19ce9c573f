"""Finds each peer's best batch size, with oneDNN on and off, by timing the model alone.

A trial's score is the processor time of its fastest call, which other work disturbs least.
"""

import dataclasses
import json
import subprocess
import sys
import time
from pathlib import Path

import pyspark

from benchmarks import HOME, environment, files, peers
from benchmarks.networks import NETWORKS

# The sizes take turns, so that the machine's drift falls on all of them.
TURNS, TURN_SECONDS = 4, 0.08


@dataclasses.dataclass(frozen=True)
class Tuned:
    batch: int
    onednn: bool | None

    def __str__(self):
        onednn = {None: "", True: ", oneDNN on", False: ", oneDNN off"}[self.onednn]
        return f"batch {self.batch:,}{onednn}"


def tuned(network, engine):
    """The best settings of `tensorflow`, `java` or `onnxruntime`."""
    trials = json.loads((HOME / "tuned" / network.name / f"{engine}.json").read_text())
    _, batch, onednn = min(trials)
    return Tuned(batch, onednn)


def tune(network):
    python = [sys.executable, "-m", "benchmarks.tuning", network.name]
    class_path = f"{HOME}/jars/*:{Path(pyspark.__file__).parent}/jars/*"
    java = ["java", "-cp", class_path, "io.tfscore.benchmarks.Trial", network.folder]

    def make(folder):
        for engine, command, choices in [
            ("tensorflow", [*python, "tensorflow"], [True, False]),
            ("java", [*java, network.output, str(TURNS), str(TURN_SECONDS)], [True, False]),
            ("onnxruntime", [*python, "onnxruntime"], [None]),
        ]:
            trials = side_by_side(command, choices, network.batches)
            (folder / f"{engine}.json").write_text(json.dumps(trials))

    files.made(f"tuned/{network.name}", make)


def side_by_side(command, choices, batches):
    """Both settings of oneDNN run at once, so that the machine's drift falls on both."""
    children, trials = {}, []
    for onednn in choices:
        variables = environment(TF_ENABLE_ONEDNN_OPTS=str(int(bool(onednn))))
        # oneDNN can take a minute over a call of one image.
        sizes = [str(batch) for batch in batches if batch > 1 or not onednn]
        children[onednn] = subprocess.Popen(
            [*command, *sizes], env=variables, stdout=subprocess.PIPE
        )
    for onednn, child in children.items():
        lines = child.communicate()[0].splitlines()
        if child.returncode:
            raise subprocess.CalledProcessError(child.returncode, command)
        trials += [(float(cost), int(batch), onednn) for batch, cost in map(bytes.split, lines)]
    return trials


def try_batches(network, engine, batches):
    """Prints each batch size, and its seconds a row."""
    call = peers.ENGINES[engine](network)
    inputs = {batch: network.inputs(batch) for batch in batches}
    costs = dict.fromkeys(batches, float("inf"))
    call(inputs[batches[0]])  # The first call also optimises the graph.
    for turn in range(TURNS):
        # Hopeless sizes drop out.
        bound = min(costs.values()) * (10 if turn < 2 else 2)
        for batch in [size for size in costs if costs[size] <= bound]:
            end = time.process_time() + TURN_SECONDS
            while (started := time.process_time()) < end:
                call(inputs[batch])
                costs[batch] = min(costs[batch], (time.process_time() - started) / batch)
    for batch, cost in costs.items():
        print(batch, cost)


if __name__ == "__main__":
    try_batches(NETWORKS[sys.argv[1]], sys.argv[2], [int(size) for size in sys.argv[3:]])
