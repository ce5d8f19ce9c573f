"""What a benchmark is made of."""

import dataclasses
import shutil
from collections.abc import Callable, Mapping, Sequence

from benchmarks import HOME


@dataclasses.dataclass(frozen=True)
class Job:
    """`run` is what is timed. `result` gives what it computed, as an array to compare."""

    run: Callable
    result: Callable | None = None


@dataclasses.dataclass(frozen=True)
class Contender:
    """One way to do a workload. `start(spark, output)` makes its job, in a process of its own."""

    name: str
    start: Callable
    is_floor: bool = False
    master: str = "local[2]"
    settings: Mapping = dataclasses.field(default_factory=dict)
    # How many times the workload's rows it takes.
    scale: int = 1


@dataclasses.dataclass(frozen=True)
class Target:
    """The first contender against the best of `others`: a ratio of speeds, or of memory."""

    others: Sequence
    bound: float
    of_memory: bool = False


@dataclasses.dataclass(frozen=True)
class Workload:
    """`prepare` makes its models and data. `bare` names a model to time with no Spark at all."""

    title: str
    rows: int
    prepare: Callable
    contenders: Sequence
    targets: Sequence = ()
    bare: str | None = None


def made(name, make):
    """The folder `name`, which `make(folder)` fills unless an earlier run did."""
    folder, marker = HOME / name, HOME / f"{name}.done"
    if not marker.exists():
        shutil.rmtree(folder, ignore_errors=True)
        folder.mkdir(parents=True)
        make(folder)
        marker.touch()
    return folder
