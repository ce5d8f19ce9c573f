"""Times the contenders of a workload in interleaved rounds, and checks that their results agree."""

import json
import re
import subprocess
import sys
import time

import numpy as np
import psutil

from benchmarks import ROOT, environment
from benchmarks.hosts import ContenderError

# After its cold run, a contender runs for this many times the length of a timed run.
WARM_UP = 1.25
LONGEST_CHOICE_SECONDS = 20
IDLE_SECONDS = 45
LONGEST_REST_SECONDS, QUIET_PERCENT = 3, 15
# Past this share of the results' size, a lower precision has broken the model.
MOST_DISTANCE = 0.3
CHOICE = re.compile(rb" (?:runs|stays) on (ONNX Runtime|TensorFlow): ")


def let_the_cores_rest():
    """A Python worker collects its garbage after its job, which would slow the next contender."""
    end = time.monotonic() + LONGEST_REST_SECONDS
    while psutil.cpu_percent(0.1) > QUIET_PERCENT and time.monotonic() < end:
        pass


class Entry:
    """A contender's runs of one workload, and its figures. After a failure it runs no more."""

    def __init__(self, name, workload, contender, hosts):
        self.name, self.workload, self.contender, self.hosts = name, workload, contender, hosts
        self.process = hosts.running[contender.host.name]
        self.figure = {
            "name": contender.name,
            "note": contender.note,
            "is_floor": contender.is_floor,
            # The rows and the seconds of each timed run.
            "runs": [],
        }
        self.seconds_a_copy = self.ran_at = None

    def attempt(self, step, *arguments):
        if "fault" not in self.figure:
            try:
                return step(*arguments)
            except ContenderError as error:
                self.figure["fault"] = f"failed with {error}"
        return None

    def run(self, seconds, watches_memory=False):
        """One run that should last about so long."""
        self.hosts.keep_workers()
        let_the_cores_rest()
        enough = round(seconds / self.seconds_a_copy) if seconds else 1
        copies = self.contender.copies or max(1, enough)
        request = "run", self.name, self.contender.name, copies
        if watches_memory:
            taken, peak = self.process.ask_watching_memory(*request)
            self.figure["peak_bytes"] = max(peak, self.figure.get("peak_bytes", 0))
        else:
            taken = self.process.ask(*request)
        self.seconds_a_copy, self.ran_at = taken / copies, time.monotonic()
        return self.workload.rows * copies, taken

    def warm_up(self, seconds):
        is_fresh, logged = self.workload.is_fresh, self.process.log.stat().st_size
        _, cold = self.run(0, is_fresh)
        if is_fresh:
            self.figure["cold"] = cold
        if self.contender.is_cold_only:
            return
        _, spent = self.run(0, is_fresh)
        while self.contender.chooses_engine and spent < LONGEST_CHOICE_SECONDS:
            choice = CHOICE.search(self.process.log.read_bytes(), logged)
            # One more run follows the choice, since those before it say little of the speed.
            spent += self.run(seconds * 2 / 3, is_fresh)[1]
            if choice:
                self.figure["note"] = f"it chose {choice[1].decode()}"
                break
        while spent < WARM_UP * seconds:
            spent += self.run(seconds * 2 / 3, is_fresh)[1]
        self.figure["warm_up"] = spent

    def wake(self):
        """Workers that Spark ended during the others' cold runs start again here, untimed."""
        if self.contender.host.has_python_workers and time.monotonic() - self.ran_at > IDLE_SECONDS:
            self.process.ask("run", self.name, self.contender.name, self.contender.copies or 1)

    def time(self, seconds):
        self.figure["runs"].append(self.run(seconds))

    def result(self):
        self.hosts.keep_workers()
        self.figure.update(self.process.ask("report", self.name, self.contender.name) or {})
        path = self.process.ask("result", self.name, self.contender.name)
        return path and np.load(path)


def measure(name, workload, contenders, hosts, rounds, seconds):
    """The figures of each contender."""
    if workload.is_fresh:
        hosts.stop(contender.host.name for contender in contenders)
    hosts.start(contender.host for contender in contenders)
    entries = [Entry(name, workload, contender, hosts) for contender in contenders]
    for entry in entries:
        entry.attempt(entry.warm_up, seconds)
    timed = [entry for entry in entries if not entry.contender.is_cold_only]
    for entry in timed:
        entry.attempt(entry.wake)
    for number in range(rounds):
        first = number % len(timed)
        for entry in timed[first:] + timed[:first]:
            entry.attempt(entry.time, seconds)
    # Last, so that the results come from whatever was timed.
    compare([(entry, entry.attempt(entry.result)) for entry in timed])
    return [entry.figure for entry in entries]


def compare(results):
    results = [(entry, result) for entry, result in results if result is not None]
    exact, near = [], []
    for entry, result in results:
        if entry.contender.closeness:
            entry.figure["closeness"] = entry.contender.closeness(result)
        else:
            (near if "precision" in entry.figure else exact).append((entry, result))
    for entry, found in near if exact else []:
        # Measured here, in place of the report's own estimate.
        entry.figure["distance"] = distance(exact[0][1], found)
        if not entry.figure["distance"] <= MOST_DISTANCE:
            entry.figure["fault"] = f"and {exact[0][0].contender.name} give distant results"
    if len(exact) == len(results) == 1:
        exact[0][0].figure["fault"] = "has no other result to be compared with"
    for entry, found in exact[1:]:
        if not agree(exact[0][1], found):
            entry.figure["fault"] = f"and {exact[0][0].contender.name} give different results"


def agree(expected, found):
    """Whole columns, such as ids, must be equal, and do not loosen the check of the others."""
    is_whole = (expected == expected.round()).all(axis=0)
    allowed = np.where(is_whole, 0, 1e-4 * np.abs(np.where(is_whole, 0, expected)).max())
    is_telling = expected[..., 1:].std(axis=0).max() > allowed.max() or expected.ndim == 1
    return is_telling and found.shape == expected.shape and (abs(found - expected) <= allowed).all()


def distance(expected, found):
    """Between the scores, which follow the ids, as a share of their size."""
    if found.shape != expected.shape or (found[:, 0] != expected[:, 0]).any():
        return float("inf")
    return np.linalg.norm(found - expected) / np.linalg.norm(expected[:, 1:])


def bare_figures(folder):
    """The floor of a model that is called in a loop, with no Spark."""
    program = ROOT / "target" / "release" / "examples" / "bare_session"
    figures = []
    for name, engine in [("TensorFlow", "tensorflow"), ("ONNX Runtime", "onnxruntime")]:
        command = [program, folder / "model", folder / "calls", engine, sys.executable]
        found = json.loads(subprocess.check_output(command, env=environment()))
        figures.append(
            {
                "name": f"the model alone, {name}",
                "note": f"batch {found['batch']}",
                "is_floor": True,
                "runs": [(rate, 1) for rate in found["rowsPerSecond"]],
            }
        )
    return figures
