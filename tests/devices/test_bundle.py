"""`tfscore bundle` beside pip's CUDA packages, all of them stubs."""

import importlib.metadata
import json
import sys
import tarfile
import zipfile
from pathlib import Path

import pytest

from tests.support import commands

OURS = ["libtensorflow_cc.so.2", "libtensorflow_framework.so.2"]
CUDA = ["nvidia/cuda_nvcc/bin/ptxas", "nvidia/cudnn/lib/libcudnn.so.9"]
UNUSED = ["nvidia/cudnn/include/cudnn.h", "nvidia/cudnn/__init__.py", "nvidia/other/lib/lib.so"]


def stub(library, code, *flags):
    library.parent.mkdir(parents=True, exist_ok=True)
    source = library.with_name("stub.c")
    source.write_text(code)
    commands.run("cc", "-shared", "-fPIC", source, "-o", library, *flags)
    source.unlink()


def bundle(packages, archive):
    flags = commands.conf_flags({"spark.tfscore.tensorflow.path": packages / "tensorflow"})
    commands.cli("bundle", "--output", archive, *flags)
    return archive


@pytest.fixture
def packages(tmp_path):
    folder = tmp_path / "site-packages"
    for name in [*CUDA, *UNUSED, *(f"tensorflow/{name}" for name in OURS)]:
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(name)
    stub(folder / CUDA[1], "int version(void) { return 9; }", "-Wl,-soname,libcudnn.so.9")
    return folder


@pytest.mark.all
def test_the_unpacked_tensorflow_finds_its_cuda_libraries(packages, tmp_path):
    code = "int version(void); int cudnn(void) { return version(); }"
    runpath = "-Wl,-rpath,$ORIGIN/../nvidia/cudnn/lib"
    stub(packages / "tensorflow" / OURS[1], code, packages / CUDA[1], runpath)

    with tarfile.open(bundle(packages, tmp_path / "tf.tar.gz")) as archive:
        assert archive.getnames() == [*CUDA, *(f"tensorflow/{name}" for name in OURS)]
        archive.extractall(tmp_path / "unpacked", filter="data")

    program = "import ctypes, sys; print(ctypes.CDLL(sys.argv[1]).cudnn())"
    assert commands.python(program, tmp_path / "unpacked" / "tensorflow" / OURS[1]) == 9


@pytest.mark.all
def test_a_build_for_cpus_takes_no_cuda_libraries_along(packages, tmp_path):
    assert zipfile.ZipFile(bundle(packages, tmp_path / "tf.zip")).namelist() == OURS


@pytest.mark.release
def test_the_bundle_of_the_real_gpu_wheel_loads_and_asks_for_a_driver(packages, driver, tmp_path):
    wheel = f"tensorflow=={importlib.metadata.version('tensorflow-cpu')}"
    uv = [Path(sys.executable).with_name("uv"), "pip", "install", "--native-tls", "--no-deps"]
    # Our own settings keep this wheel out.
    commands.run(*uv, "--no-config", "--python", sys.executable, "--target", packages, wheel)
    archive = bundle(packages, tmp_path / "tf.zip")
    assert set(CUDA) < set(zipfile.ZipFile(archive).namelist())

    flags = commands.conf_flags({"spark.archives": archive, "spark.tfscore.device": "gpu"})
    done = commands.cli("doctor", "--json", *flags, status=1, env={"LD_LIBRARY_PATH": driver(100)})

    archive.unlink()
    (checks,) = json.loads(done.stdout).values()
    found = {check["check"]: check["found"] for check in checks}
    assert "found by bundle" in found["TensorFlow"]
    assert "CUDA_ERROR_NO_DEVICE" in found["GPU"]
