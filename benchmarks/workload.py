"""What a benchmark is made of."""

import dataclasses
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path


@dataclasses.dataclass(frozen=True)
class Host:
    """A long-lived process with a Spark of its own. Contenders with an equal host share it."""

    name: str
    # None for a process without Spark.
    master: str | None = "local[2]"
    settings: Mapping = dataclasses.field(default_factory=dict)
    # None leaves the choice to the engine.
    onednn: bool | None = None
    has_python_workers: bool = False
    # Whether its tfscore is that of the checkout which `--beside` names.
    is_beside: bool = False


TFSCORE = Host("tfscore")


@dataclasses.dataclass(frozen=True)
class Job:
    """`run(inputs)` is what is timed. `result(inputs)` runs it again, for an array to compare."""

    run: Callable
    result: Callable | None = None
    # If it asks for a lower precision: runs it again, for a `tfscore.Report` of what ran.
    report: Callable | None = None


@dataclasses.dataclass(frozen=True)
class Contender:
    """One way to do a workload. `start(spark, output)` makes its job, in its host."""

    name: str
    start: Callable
    host: Host = TFSCORE
    # How it was tuned.
    note: str = ""
    is_floor: bool = False
    # Whether its warm-up must last until tfscore has chosen an engine.
    chooses_engine: bool = False
    # Whether only its first run is measured.
    is_cold_only: bool = False
    # How many times it reads the input. By default, as many as make a run last long enough.
    copies: int | None = None
    # For a result that is not meant to be equal: turns it into figures, by name.
    closeness: Callable | None = None


@dataclasses.dataclass(frozen=True)
class Target:
    """A contender against the best of `others`: a ratio of `speed`, `memory` or `cold start`."""

    others: Sequence
    bound: float
    measure: str = "speed"
    contender: str = "tfscore"


@dataclasses.dataclass(frozen=True)
class Workload:
    """`prepare()` makes the models, and `data` with its `rows`. `contenders()` may follow it."""

    title: str
    data: Path
    rows: int
    prepare: Callable
    contenders: Callable
    targets: Sequence = ()
    # Whether its hosts must be new, so that its cold start and its memory can be measured.
    is_fresh: bool = False
    # A folder with a `model` and its `calls`, to time with no Spark at all.
    bare: Path | None = None
