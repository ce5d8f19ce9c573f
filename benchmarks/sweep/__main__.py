"""`make bench ARGS='sweep Feed --interface files'`"""

import argparse
import contextlib
import json
import shutil
import sys
import time
import traceback

import numpy as np
import pyarrow.parquet
from pyspark.sql import SparkSession
from pyspark.sql.connect.session import SparkSession as RemoteSession
from pyspark.sql.types import ArrayType, FloatType

import tfscore
from benchmarks import HOME, ROOT, peers, report
from benchmarks.sweep import inputs, jobs, models, table
from benchmarks.sweep.features import FEATURES
from benchmarks.sweep.jobs import INTERFACES
from tests.support import connect
from tfscore import _jars

FOLDER = HOME / "sweep"
FIGURES, OUTPUT = FOLDER / "figures.json", FOLDER / "output"
SETTINGS = {
    "spark.master": "local[2]",
    "spark.driver.host": "127.0.0.1",
    "spark.driver.bindAddress": "127.0.0.1",
    "spark.driver.memory": "3g",
    "spark.ui.enabled": "false",
    "spark.ui.showConsoleProgress": "false",
    "spark.log.level": "ERROR",
    "spark.sql.warehouse.dir": str(FOLDER / "warehouse"),
}


def parse_arguments():
    parser = argparse.ArgumentParser(prog="benchmarks sweep")
    add = parser.add_argument
    add("features", nargs="*", help="only those whose title holds one of these texts")
    add("--interface", action="append", choices=INTERFACES, help="leave the others out")
    add("--rounds", type=int, default=2, help="timed runs of each job, of which the fastest counts")
    add("--publish", action="store_true", help="only write the last run's table into docs/")
    return parser.parse_args()


def leaves(value):
    if isinstance(value, dict | list):
        for each in value.values() if isinstance(value, dict) else value:
            yield from leaves(each)
    else:
        yield value


def agree(ours, plain):
    ours, plain = list(leaves(ours)), list(leaves(plain))
    return len(ours) == len(plain) > 0 and all(
        a == b or (isinstance(a, float) and np.isclose(a, b, 1e-3, 1e-3))
        for a, b in zip(ours, plain)
    )


def run(job, task):
    """The seconds of one run, and its results if they are not files."""
    task.spark.sql("DROP TABLE IF EXISTS scores")
    shutil.rmtree(OUTPUT, ignore_errors=True)
    started = time.perf_counter()
    results = job(task)
    return time.perf_counter() - started, results


def results_of(job, task):
    results = run(job, task)[1]
    if results is None and task.feature.sink == "parquet":
        written = pyarrow.parquet.read_table(OUTPUT)
        return written.sort_by(written.column_names[0])["y"].to_pylist()
    return results


def tasks(spark, feature, sized):
    scored = jobs.loaded(spark, feature.model).predict(
        sized[0].read(spark.read), **feature.options()
    )
    kind = ArrayType(FloatType()) if feature.vector == "result" else scored.schema["y"].dataType
    return [jobs.Task(spark, each, OUTPUT, kind) for each in sized]


def measure(feature, interfaces, sessions, rounds):
    """For each interface and size, tfscore's seconds and the plain way's."""
    sized = [inputs.prepared(sessions[False], feature, n) for n in (inputs.SMALL, feature.count)]
    by_route = {route: tasks(spark, feature, sized) for route, spark in sessions.items()}
    timed, cells = {}, {}

    def timing(job, is_remote):
        """The first run warms the job up, and gives its results."""
        if (job, is_remote) not in timed:
            small, large = by_route[is_remote]
            results = results_of(job, small)
            seconds = [min(run(job, task)[0] for _ in range(rounds)) for task in (large, small)]
            timed[job, is_remote] = results, seconds[::-1]
        return timed[job, is_remote]

    for name, interface in interfaces.items():
        if interface.offers(feature):
            try:
                ours, plain = (
                    timing(j, interface.is_remote) for j in (interface.ours, interface.plain)
                )
            except Exception:
                traceback.print_exc()
                cells[name] = {"fault": "failed"}
                continue
            cells[name] = dict(zip(table.SIZES, zip(ours[1], plain[1])))
            if feature.sink == "parquet" and not agree(ours[0], plain[0]):
                cells[name] = {"fault": "differs"}
    return cells


@contextlib.contextmanager
def open_sessions(needs_server):
    """By whether they are remote."""
    spark = tfscore.configure(SparkSession.builder.config(map=SETTINGS)).getOrCreate()
    with contextlib.ExitStack() as stack:
        stack.callback(spark.stop)
        if needs_server:
            settings = {**SETTINGS, "spark.tfscore.python": sys.executable}
            flags = [word for pair in settings.items() for word in ("--conf", "=".join(pair))]
            flags += ["--jars", _jars.jar_for_home(_jars.spark_home())]
            flags += ["--conf", "spark.sql.extensions=io.tfscore.TfScoreExtension"]
            address = stack.enter_context(connect.serve(FOLDER, *flags))
            remote = RemoteSession(address)
            stack.callback(remote.stop)
            yield {False: spark, True: remote}
        else:
            yield {False: spark}


def main():
    arguments = parse_arguments()
    if arguments.publish:
        lines = table.whole(json.loads(FIGURES.read_text()))
        report.replace_section(ROOT / "docs" / "performance.md", "sweep", lines)
        return
    # Its threads cannot be set once it has made a model or an input.
    peers.tensorflow()
    models.path("")
    interfaces = {name: INTERFACES[name] for name in arguments.interface or INTERFACES}
    titles = [title for title in FEATURES if any(t in title for t in arguments.features or [""])]
    figures = {}
    with open_sessions(any(each.is_remote for each in interfaces.values())) as sessions:
        # The JVM compiles Spark's own code during the first jobs, whoever runs them.
        measure(next(iter(FEATURES.values())), interfaces, sessions, arguments.rounds)
        print(*table.header(), sep="\n")
        for title in titles:
            figures[title] = measure(FEATURES[title], interfaces, sessions, arguments.rounds)
            FIGURES.write_text(json.dumps(figures, indent=1))
            print(table.line(title, figures[title]), flush=True)
    print(table.means(figures))
    if any("fault" in cell for cells in figures.values() for cell in cells.values()):
        raise SystemExit("A job failed, or results differ.")


main()
