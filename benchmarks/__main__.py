"""`make bench ARGS='mnist mlp --rounds 5'`"""

import argparse
import json
import subprocess
import sys
import time
from pathlib import Path

import pyspark

from benchmarks import HOME, ROOT, chart, environment, machine, report
from benchmarks.hosts import Hosts
from benchmarks.measure import bare_figures, measure
from benchmarks.workloads import HEADLINE, USUAL, WORKLOADS, is_in_headline

FIGURES = HOME / "figures.json"


def parse_arguments():
    parser = argparse.ArgumentParser(prog="benchmarks")
    add = parser.add_argument
    add("workloads", nargs="*", help=f"of {', '.join(WORKLOADS)}; default: up to {[*USUAL][-1]}")
    add("--headline", action="store_true", help="only what the README's figures need")
    add("--rounds", type=int, default=3, help="timed runs of each contender")
    add("--seconds", type=float, default=4, help="how long a timed run should last")
    add("--beside", type=Path, help="another checkout of tfscore, built, to run `mnist` too")
    add("--floors", action="store_true", help="also time the scan alone and the model alone")
    add("--only", action="append", metavar="CONTENDER", help="leave the other contenders out")
    add("--prepare", action="store_true", help="only make the models and data, and tune the peers")
    add("--publish", action="store_true", help="only write the last run's figures into docs/")
    arguments = parser.parse_args()
    if unknown := set(arguments.workloads) - set(WORKLOADS):
        parser.error(f"no workload is named {', '.join(unknown)}")
    arguments.workloads = arguments.workloads or list(HEADLINE if arguments.headline else USUAL)
    return arguments


def prepare(arguments):
    def run(*command):
        subprocess.run(command, cwd=ROOT, env=environment(), check=True, stdout=sys.stderr)

    spark_jars = Path(pyspark.__file__).parent / "jars"
    gradle = [ROOT / "scripts" / "gradle", "--quiet", "--no-daemon", "-p", "benchmarks/jvm"]
    run(*gradle, f"-PsparkJars={spark_jars}", f"-Phome={HOME}", "peers")
    if arguments.floors:
        run("cargo", "build", "--quiet", "--release", "--workspace", "--locked", "--examples")
    # Each in a process that ends, since exporting and converting a model keep gigabytes.
    for workload in arguments.workloads:
        run(sys.executable, "-m", "benchmarks.workloads", workload)


def contenders(name, arguments):
    return [
        contender
        for contender in WORKLOADS[name].contenders()
        if arguments.floors or not contender.is_floor
        if arguments.beside or not contender.host.is_beside
        if not arguments.headline or is_in_headline(name, contender.name)
        if not arguments.only or contender.name in arguments.only
    ]


def run_workloads(arguments):
    """Prints and saves the figures as they come."""
    method = {"rounds": arguments.rounds, "seconds": arguments.seconds}
    run = {**machine.describe(), **method, "workloads": {}}
    waiting = {name: contenders(name, arguments) for name in arguments.workloads}
    hosts, started = Hosts(arguments.beside and arguments.beside.resolve()), time.monotonic()
    try:
        for name in list(waiting):
            workload = WORKLOADS[name]
            figures = measure(name, workload, waiting.pop(name), hosts, **method)
            needed = {contender.host.name for each in waiting.values() for contender in each}
            hosts.stop(set(hosts.running) - needed)
            if arguments.floors and workload.bare:
                figures += bare_figures(workload.bare)
            run["workloads"][name] = figures
            FIGURES.write_text(json.dumps(run, indent=1))
            print(*report.details({name: figures}), "", sep="\n", flush=True)
            print(f"{time.monotonic() - started:.0f} s so far\n", file=sys.stderr)
    finally:
        hosts.stop(list(hosts.running))
    return run


def main():
    if sys.argv[1:2] in (["sweep"], ["families"]):
        # Spark's workers get their variables from the process that starts Spark.
        command = [sys.executable, "-m", f"benchmarks.{sys.argv[1]}", *sys.argv[2:]]
        raise SystemExit(subprocess.call(command, cwd=ROOT, env=environment()))
    arguments = parse_arguments()
    if arguments.publish:
        run = json.loads(FIGURES.read_text())
        report.publish(run, ROOT / "docs" / "performance.md")
        chart.draw(run, ROOT / "docs" / "performance.svg")
        return
    HOME.mkdir(parents=True, exist_ok=True)
    prepare(arguments)
    if not arguments.prepare:
        run = run_workloads(arguments)
        print(*report.summary(run), sep="\n")
        chart.draw(run, HOME / "chart.svg")
        if any("fault" in figure for each in run["workloads"].values() for figure in each):
            raise SystemExit("A contender failed, or results differ.")


main()
