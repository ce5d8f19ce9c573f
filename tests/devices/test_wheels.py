"""Finding ONNX Runtime's GPU build and CUDA's libraries, with a stand-in for NVIDIA's driver."""

import json
import sys
import zipfile
from pathlib import Path

import pytest
import tomllib

from tests.support import ROOT, commands, packages

PROVIDERS = ["libonnxruntime_providers_cuda.so", "libonnxruntime_providers_shared.so"]


@pytest.fixture
def stubs(tmp_path):
    """A folder of packages whose files are empty, for CUDA 13."""
    own = ["libonnxruntime.so.1.27.0", *PROVIDERS, "onnxruntime_pybind11_state.so"]
    cuda = ["cu13/lib/libcudart.so.13", "cu13/lib/libcudart.a", "cudnn/lib/libcudnn.so.9"]
    others = ["cudnn/lib/libcudnn_ops.so.9", "nccl/lib/libnccl.so.2"]
    names = [f"onnxruntime/capi/{name}" for name in own] + [f"nvidia/{n}" for n in cuda + others]
    for name in names:
        (tmp_path / "site" / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / "site" / name).touch()
    (tmp_path / "site/onnxruntime/capi/build_and_package_info.py").write_text(
        "cuda_version = '13.0'"
    )
    return tmp_path / "site"


def gpu_check(status, settings, **variables):
    settings = {"spark.tfscore.device": "gpu", "spark.tfscore.tensorflow.path": "none", **settings}
    done = commands.cli(
        "doctor", "--json", *commands.conf_flags(settings), status=status, env=variables
    )
    (checks,) = json.loads(done.stdout).values()
    (check,) = [each for each in checks if each["check"] == "GPU"]
    return check


@pytest.mark.all
@pytest.mark.parametrize(
    ("version", "found"),
    [(12080, "built for CUDA 13, and NVIDIA's driver supports 12"), (13000, "libcublas.so.13")],
)
def test_doctor_names_what_is_missing(stubs, driver, version, found):
    settings = {"spark.tfscore.onnxruntime.path": stubs}
    check = gpu_check(1, settings, LD_LIBRARY_PATH=driver(0, version))
    assert found in check["found"]
    assert "[gpu-cuda12]" in check["cure"]


@pytest.mark.all
def test_a_bundle_holds_the_libraries_and_needs_no_tensorflow(stubs, tmp_path):
    settings = {"spark.tfscore.onnxruntime.path": stubs, "spark.tfscore.tensorflow.path": "none"}
    commands.cli("bundle", "--output", tmp_path / "gpu.zip", *commands.conf_flags(settings))
    assert [Path(name).name for name in zipfile.ZipFile(tmp_path / "gpu.zip").namelist()] == [
        *("libcudart.so.13", "libcudnn.so.9", "libcudnn_ops.so.9", "build_and_package_info.py"),
        *("libonnxruntime.so.1.27.0", *PROVIDERS),
    ]


@pytest.mark.release
@pytest.mark.parametrize(("extra", "version"), [("gpu", "1.27"), ("gpu-cuda12", "1.26")])
def test_the_real_wheels_of_an_extra_load_from_python_and_from_a_bundle(
    extra, version, driver, tmp_path
):
    extras = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"][
        "optional-dependencies"
    ]
    site, archive = packages.wheels(*extras[extra], with_dependencies=True), tmp_path / "gpu.zip"
    python = tmp_path / "python"
    python.write_text(f'#!/bin/sh\nPYTHONPATH={site} exec {sys.executable} "$@"\n')
    python.chmod(0o755)
    installed = {"spark.tfscore.python": python, "spark.tfscore.tensorflow.path": "none"}
    commands.cli("bundle", "--output", archive, *commands.conf_flags(installed))

    libraries = driver(0)
    for settings in installed, {"spark.archives": archive}:
        assert (
            f"ONNX Runtime {version}" in gpu_check(0, settings, LD_LIBRARY_PATH=libraries)["found"]
        )
    archive.unlink()
