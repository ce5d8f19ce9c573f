"""The machine and the software that a run's figures come from."""

import importlib.metadata
import re
import subprocess
from pathlib import Path

import psutil

from benchmarks import HOME, ROOT

PACKAGES = {"Spark": "pyspark", "Keras": "keras", "ONNX Runtime": "onnxruntime", "Daft": "daft"}
FLAGS = "avx2", "avx_vnni", "avx512f", "avx512_vnni", "avx512_bf16", "amx_bf16", "sve"


def peak_flops():
    """Of the two cores that a workload uses, both busy at once."""
    program = HOME / "peak"
    flags = ["-O3", "-march=native", "-ffp-contract=fast"]
    subprocess.run(["cc", *flags, "-o", program, ROOT / "benchmarks" / "peak.c"], check=True)
    children = [subprocess.Popen(program, stdout=subprocess.PIPE) for _ in range(2)]
    return sum(float(child.communicate()[0]) for child in children)


def describe():
    processor = Path("/proc/cpuinfo").read_text()
    model = re.search(r"model name\s*: (.*)|$", processor)[1] or "an unnamed processor"
    vectors = [flag for flag in FLAGS if flag in processor.split()]
    (tensorflow, *_) = importlib.metadata.packages_distributions()["tensorflow"]
    packages = {"TensorFlow": tensorflow, **PACKAGES}.items()
    return {
        "hardware": f"{psutil.cpu_count()} cores of {model} ({', '.join(vectors)}) and "
        f"{psutil.virtual_memory().total / 2**30:.0f} GB",
        "software": ", ".join(f"{k} {importlib.metadata.version(v)}" for k, v in packages),
        "peak_flops": peak_flops(),
    }
