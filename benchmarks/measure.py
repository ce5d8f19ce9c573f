"""Runs the contenders of a workload in turn, and checks that their results agree."""

import contextlib
import json
import os
import subprocess
import sys
import threading

import numpy as np
import psutil

from benchmarks import HOME, ROOT

# After the cold run. On busy cores the JVM takes this long to compile what is hot.
WARM_UP_SECONDS, MOST_WARM_UP_RUNS = 8, 8
ENVIRONMENT = {
    "PYTHONPATH": os.pathsep.join([str(ROOT / "python"), str(ROOT)]),
    "PYSPARK_PYTHON": sys.executable,
    "SPARK_LOCAL_IP": "127.0.0.1",
    "TF_CPP_MIN_LOG_LEVEL": "2",
    "TF_ENABLE_ONEDNN_OPTS": "1",
}


class Process:
    """A contender's process."""

    def __init__(self, name, index):
        self.log = HOME / f"{name}-{index}.log"
        with self.log.open("w") as log:
            self.child = subprocess.Popen(
                [sys.executable, "-m", "benchmarks.contender", name, str(index)],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=log,
                text=True,
                env={**os.environ, **ENVIRONMENT},
            )
        self.peak_bytes = 0
        self._reply()

    def ask(self, command):
        print(command, file=self.child.stdin, flush=True)
        return self._reply()

    def _reply(self):
        if reply := self.child.stdout.readline().strip():
            return reply
        raise SystemExit(f"A contender failed; its log is {self.log}")

    def run_watching_memory(self):
        done = threading.Event()

        def watch():
            while not done.wait(0.1):
                self.peak_bytes = max(self.peak_bytes, tree_bytes(self.child.pid))

        watcher = threading.Thread(target=watch)
        watcher.start()
        try:
            return float(self.ask("run"))
        finally:
            done.set()
            watcher.join()

    def close(self):
        self.child.stdin.close()
        self.child.wait()


def tree_bytes(pid):
    """The resident memory of a process and its descendants; mapped libraries count once."""
    root, sizes = psutil.Process(pid), []
    for process in [root, *root.children(recursive=True)]:
        with contextlib.suppress(psutil.NoSuchProcess):
            sizes.append(process.memory_info())
    return sum(size.rss - size.shared for size in sizes) + max(size.shared for size in sizes)


def measure(name, workload, repeats):
    """The figures of each contender, and then of the bare model."""
    prepare = [sys.executable, "-m", "benchmarks.contender", name]
    subprocess.run(prepare, env={**os.environ, **ENVIRONMENT}, check=True, stdout=sys.stderr)
    runs = [measure_one(name, workload, i, repeats) for i in range(len(workload.contenders))]
    check_agreement(workload, [result for _, result in runs])
    return [figure for figure, _ in runs] + (bare_figures(workload) if workload.bare else [])


def measure_one(name, workload, index, repeats):
    """A contender's figures, and the path of its result.

    Its runs follow each other at once: Spark ends a Python worker that has been idle for a minute,
    and the next run would then import TensorFlow again.
    """
    contender = workload.contenders[index]
    with contextlib.closing(Process(name, index)) as process:
        cold, warm_up = process.run_watching_memory(), []
        while sum(warm_up) < WARM_UP_SECONDS and len(warm_up) < MOST_WARM_UP_RUNS:
            warm_up.append(process.run_watching_memory())
        figure = {
            "name": contender.name,
            "is_floor": contender.is_floor,
            "rows": workload.rows * contender.scale,
            "cold": cold,
            "peak_bytes": process.peak_bytes,
            "seconds": [float(process.ask("run")) for _ in range(repeats)],
        }
        return figure, process.ask("result")


def check_agreement(workload, paths):
    results = [
        (c.name, np.load(path)) for c, path in zip(workload.contenders, paths) if path != "none"
    ]
    (first, expected), *others = results
    if not others or not expected.std() > 0:
        raise SystemExit(f"{workload.title}: there is nothing to compare")
    for name, found in others:
        # Each column is held to its own scale, so that ids do not loosen the check of scores.
        allowed = 1e-4 * np.where(expected == expected.round(), 0, np.abs(expected)).max(axis=0)
        if found.shape != expected.shape or not (np.abs(found - expected) <= allowed).all():
            raise SystemExit(f"{workload.title}: the results of {name} and {first} differ")


def bare_figures(workload):
    program = ROOT / "target" / "release" / "examples" / "bare_session"
    folder = HOME / workload.bare
    figures = []
    for name, optimize in [("as exported", "false"), ("frozen", "true")]:
        command = [program, folder / "model", folder / "calls", optimize, sys.executable]
        found = json.loads(subprocess.check_output(command, env={**os.environ, **ENVIRONMENT}))
        figures.append(
            {
                "name": f"bare Session::run, {name} (batch {found['batch']})",
                "is_floor": True,
                "rows": workload.rows,
                "seconds": [workload.rows / rate for rate in found["rowsPerSecond"]],
            }
        )
    return figures
