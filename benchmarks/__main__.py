"""`make bench ARGS='mnist mlp --repeats 3'`"""

import argparse
import json
import subprocess
import sys
from pathlib import Path

import pyspark

from benchmarks import HOME, ROOT, report
from benchmarks.measure import measure
from benchmarks.workloads import WORKLOADS


def build_peers():
    spark_jars = Path(pyspark.__file__).parent / "jars"
    gradle = [
        ROOT / "scripts" / "gradle",
        "--quiet",
        "--no-daemon",
        "-p",
        ROOT / "benchmarks" / "jvm",
    ]
    cargo = ["cargo", "build", "--quiet", "--release", "--workspace", "--locked", "--examples"]
    for command in [*gradle, f"-PsparkJars={spark_jars}", "peers"], cargo:
        subprocess.run(command, cwd=ROOT, check=True, stdout=sys.stderr)


def main():
    parser = argparse.ArgumentParser(prog="benchmarks")
    parser.add_argument("workloads", nargs="*", help=f"of {', '.join(WORKLOADS)}; default: all")
    parser.add_argument("--repeats", type=int, default=5, help="timed runs of each contender")
    parser.add_argument("--chart", type=Path, default=HOME / "chart.svg")
    arguments = parser.parse_args()
    if unknown := set(arguments.workloads) - set(WORKLOADS):
        parser.error(f"no workload is named {', '.join(unknown)}")

    HOME.mkdir(parents=True, exist_ok=True)
    build_peers()
    results = []
    for name in arguments.workloads or WORKLOADS:
        figures = measure(name, WORKLOADS[name], arguments.repeats)
        (HOME / f"{name}.json").write_text(json.dumps(figures))
        print(report.table(WORKLOADS[name], figures), flush=True)
        results.append((WORKLOADS[name], figures))
    report.chart(results, arguments.chart)


main()
