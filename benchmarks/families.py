"""`make bench ARGS=families`: the share of each stock network's time that left TensorFlow."""

import tempfile
from pathlib import Path

from pyspark.sql import SparkSession

import tfscore
from benchmarks.contender import SETTINGS
from tests.support import families

LEAST_SHARE = 0.95


def share_in_onnx_runtime(name: str) -> float:
    folder = families.exported(name)
    with tempfile.TemporaryDirectory() as outputs:
        model = tfscore.load(folder / "model", engine="onnxruntime")
        report = families.score(model, folder, Path(outputs))
    return report.onnxruntime_seconds / report.model_seconds


def main() -> None:
    tfscore.configure(SparkSession.builder.master("local[2]").config(map=SETTINGS)).getOrCreate()
    shares = {name: share_in_onnx_runtime(name) for name in families.EXPORTS}
    print(*(f"{name}: {share:.1%}" for name, share in shares.items()), sep="\n")
    if min(shares.values()) < LEAST_SHARE:
        raise SystemExit(f"A network has under {LEAST_SHARE:.0%} of its time in ONNX Runtime.")


main()
