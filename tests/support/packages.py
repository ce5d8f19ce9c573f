"""Packages that only slow tests need, each kept in a folder of its own under build/.

`python -m tests.support.packages ARGUMENTS` runs the Python of `run_reference`.
"""

import hashlib
import os
import shutil
import sys
from pathlib import Path

import pytest
from filelock import FileLock

from tests.support import ROOT, commands

SENTENCEPIECE = "sentencepiece==0.2.3"
# What they need besides is in requirements-dev.txt. This keras-hub cannot import a later Keras.
KERAS_HUB = [
    *("keras==3.15.1", "keras-hub==0.32.0"),
    *("kagglehub==1.0.2", "kagglesdk==0.1.28", SENTENCEPIECE),
]
JAX = ["jax==0.10.2", "jaxlib==0.10.2"]
# Hub folders are compared with these.
TRANSFORMERS_5 = [
    *("transformers==5.27.1", "sentence-transformers==6.3.0", "tokenizers==0.23.3"),
    *("huggingface-hub==2.9.0", "httpx2==2.18.4", "httpcore2==2.18.4", "truststore==0.10.5"),
    *("typer==0.36.0", "shellingham==1.5.4"),
]
# sentence-transformers' ONNX back end needs Optimum, which takes no transformers 5.
OPTIMUM = ["sentence-transformers==5.7.0", "optimum==2.1.0", "optimum-onnx==0.1.0"]
PEFT = ["peft==0.17.1", "accelerate==1.10.1"]
# These also need requirements-bench.txt.
ONNX_EXPORTERS = [
    *("onnxscript==0.7.2", "onnx-ir==1.2.0", "skl2onnx==1.20.0", "onnxmltools==1.16.0"),
    *("xgboost-cpu==3.2.0", "lightgbm==4.7.0"),
]
# The wheel on PyPI needs gigabytes of CUDA.
TORCH = "pytorch=2.13.0=cpu_generic*"


def _installed(requirements, install):
    folder = (
        ROOT / "build" / "packages" / hashlib.sha256(str(requirements).encode()).hexdigest()[:12]
    )
    folder.parent.mkdir(parents=True, exist_ok=True)
    # Another of pytest's workers may want the same.
    with FileLock(folder.with_suffix(".lock")):
        if not (folder / "complete").exists():
            shutil.rmtree(folder, ignore_errors=True)
            install(folder)
            (folder / "complete").touch()
    return folder


def jars(task):
    """Runs the task of build.gradle that copies some jars into build/."""
    with FileLock(ROOT / "build" / "jars.lock"):
        commands.run(ROOT / "scripts" / "gradle", "--quiet", task, cwd=ROOT, timeout=1800)


def wheels(*requirements, with_dependencies=False):
    """A folder with these packages, and by default none of their dependencies."""
    pip = [Path(sys.executable).with_name("uv"), "pip", "install", "--native-tls"]
    pip += [] if with_dependencies else ["--no-deps"]
    pip += ["--python", sys.executable, *requirements, "--target"]
    return _installed(requirements, lambda folder: commands.run(*pip, folder))


def _micromamba(name):
    """The command that creates an environment, less its folder and its packages."""
    if shutil.which("micromamba") is None:
        pytest.skip(f"{name} is installed with micromamba, which is not on PATH")
    return ["micromamba", "create", "-qy", "-c", "conda-forge", "-p"]


def java_8():
    """Its home."""
    create = _micromamba("Java 8")
    return _installed(["java8"], lambda folder: commands.run(*create, folder, "openjdk=8"))


def git_lfs():
    """The folder of the program git-lfs."""
    if found := shutil.which("git-lfs"):
        return Path(found).parent
    create = _micromamba("git-lfs")
    return _installed(["git-lfs"], lambda folder: commands.run(*create, folder, "git-lfs")) / "bin"


def torch():
    """A folder with torch for the CPU, and the environment that it needs."""
    create = _micromamba("torch")
    python = "{}.{}".format(*sys.version_info)
    # transformers reads the version from the last.
    chosen = "torch", "torchgen", "functorch", "sympy", "mpmath", "networkx", "torch-*.dist-info"

    def install(folder):
        commands.run(*create, folder, f"python={python}", TORCH)
        (folder / "chosen").mkdir()
        for pattern in chosen:
            (package,) = (folder / f"lib/python{python}/site-packages").glob(pattern)
            (folder / "chosen" / package.name).symlink_to(package)

    folder = _installed([TORCH, python, chosen], install)
    # It is built for a later C++ library than the system may have.
    return folder / "chosen", {"LD_PRELOAD": folder / "lib" / "libstdc++.so.6"}


def with_torch(*requirements):
    """The variables of a Python that has torch and each list of packages, before its own."""
    folder, env = torch()
    folders = [folder, *(wheels(*each) for each in requirements), ROOT / "python", ROOT]
    return {
        "PYTHONPATH": os.pathsep.join(map(str, folders)),
        "LD_PRELOAD": str(env["LD_PRELOAD"]),
        # transformers 5 would download code to run in place of some of PyTorch's layers.
        "USE_HUB_KERNELS": "NO",
    }


def run_reference(*arguments):
    """Runs a Python with PyTorch, transformers 5 and the libraries that export ONNX."""
    env = with_torch(TRANSFORMERS_5, ONNX_EXPORTERS)
    return commands.run(sys.executable, *arguments, env=env, cwd=ROOT, timeout=1800)


def run_tests(arguments, folders, **env):
    """Runs pytest in a Python that looks in `folders` before its own packages."""
    env["PYTHONPATH"] = os.pathsep.join([*map(str, folders), os.environ["PYTHONPATH"]])
    command = sys.executable, "-m", "pytest", "-q", "--tb=short", "--show-capture=no", *arguments
    commands.run(*command, env=env, cwd=ROOT, timeout=1800)


if __name__ == "__main__":
    print(run_reference(*sys.argv[1:]).stdout, end="")
