"""tfscore against its peers and its floors. docs/performance.md has the method and the figures."""

import os
import sys
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
# Models, data and the peers' tuned settings are made once, and kept here.
HOME = Path(os.environ.get("TFSCORE_BENCH_HOME", ROOT / "build" / "benchmark")).resolve()


def environment(checkout=ROOT, **more):
    """The variables of a process that uses `checkout`'s tfscore, and sends no telemetry."""
    return {
        **os.environ,
        "PYTHONPATH": os.pathsep.join([str(checkout / "python"), str(ROOT)]),
        "PYSPARK_PYTHON": sys.executable,
        "SPARK_LOCAL_IP": "127.0.0.1",
        "TF_CPP_MIN_LOG_LEVEL": "2",
        "DAFT_PROGRESS_BAR": "0",
        "MLFLOW_DISABLE_TELEMETRY": "true",
        **dict.fromkeys(["DO_NOT_TRACK", "HF_HUB_DISABLE_TELEMETRY", "ORT_DISABLE_TELEMETRY"], "1"),
        **more,
    }
