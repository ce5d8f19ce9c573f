"""`spark.tfscore.device` in local mode. The installed TensorFlow is a build for CPUs."""

import json
import sys
from pathlib import Path

import pytest

import tfscore
from tests.support import advice, commands, jobs, models
from tests.support.records import part_lines

REQUIRED = {"spark.tfscore.device": "gpu"}


def test_gpu_fails_every_kind_of_call_with_the_reason(spark, conf, lookup, tmp_path):
    conf("spark.tfscore.device", "gpu")
    model, df = tfscore.load(lookup), spark.range(3).toDF("x")
    reason = r"device is gpu.*a build for CPUs only.*tensorflow\[and-cuda\]"
    with pytest.raises(Exception, match=reason):
        model.predict(df, on_error="skip").collect()
    with pytest.raises(tfscore.TfScoreError, match=reason):
        model.write(df, tmp_path / "out")
    with pytest.raises(tfscore.TfScoreError, match=reason):
        model.predict_instances([1])
    assert "on a GPU" in model.explain()


@pytest.mark.all
def test_the_advised_package_would_bring_cuda(spark, conf, lookup, tmp_path):
    conf("spark.tfscore.device", "gpu")
    with pytest.raises(tfscore.TfScoreError, match="a build for CPUs only") as caught:
        tfscore.load(lookup).predict_instances([1])
    # It weighs gigabytes, and only a GPU could show more.
    pip = Path(sys.executable).with_name("uv"), "pip", "install", "--native-tls", "--dry-run"
    place = "--python", sys.executable, "--target", tmp_path
    # In the checkout, uv would leave TensorFlow out.
    plan = commands.run(*pip, *place, advice.command(caught, "tensorflow["), cwd=tmp_path).stderr
    assert {"tensorflow", "nvidia-cudnn-cu12"} <= set(plan.replace("==", " ").split())


@pytest.mark.parametrize("device", ["auto", "CPU"])
def test_the_report_names_the_cpu(spark, conf, lookup, device, tmp_path):
    conf("spark.tfscore.device", device)
    assert tfscore.load(lookup).write(spark.range(3).toDF("x"), tmp_path / "out").device == "cpu"


def test_an_unknown_device_is_refused_before_any_task(spark, conf, lookup):
    conf("spark.tfscore.device", "tpu")
    with pytest.raises(tfscore.TfScoreError, match="'tpu'; expected auto, cpu or gpu"):
        tfscore.load(lookup).predict(spark.range(3).toDF("x"))


@pytest.mark.all
def test_gpu_gives_one_to_local_mode_and_to_predict_instances(gpu_build, lookup, tmp_path):
    program = """
        import json, sys, tfscore
        library, path, shards, output = sys.argv[1:]
        spark = tfscore.session()
        spark.conf.set("spark.tfscore.tensorflow.path", library)
        model, devices = tfscore.load(path), []
        for device in ["auto", "gpu"]:
            spark.conf.set("spark.tfscore.device", device)
            options = {"keep": ["id"], "output_format": "text", "mode": "overwrite"}
            devices.append(model.predict_files(shards, output, **options).device)
        try:
            tfscore.load(path, engine="onnxruntime").predict_instances([1])
        except tfscore.TfScoreError as error:
            print(json.dumps([devices, model.predict_instances([5]), str(error)]))
    """
    shards, output = jobs.write_shards(tmp_path / "in", 1), tmp_path / "out"
    devices, instances, refusal = commands.python(program, gpu_build(1), lookup, shards, output)
    assert devices == ["cpu", "gpu"]
    assert part_lines(output) == jobs.lines(range(50))
    assert instances == [{"y": models.reference(lookup, x=[5])["y"][0]}]
    assert "has onnxruntime-gpu" in refusal


def gpu_check(library, status, driver=None):
    flags = commands.conf_flags({**REQUIRED, "spark.tfscore.tensorflow.path": library})
    done = commands.cli("doctor", "--json", *flags, status=status, env={"LD_LIBRARY_PATH": driver})
    (checks,) = json.loads(done.stdout).values()
    (check,) = [each for each in checks if each["check"] == "GPU"]
    return check


@pytest.mark.all
def test_doctor_passes_a_gpu_that_the_session_has(gpu_build):
    assert "TensorFlow can use it" in gpu_check(gpu_build(1), 0)["found"]


@pytest.mark.all
@pytest.mark.parametrize(
    ("code", "found", "cure"),
    [
        (100, "does not start (error 100, CUDA_ERROR_NO_DEVICE)", "nvidia-smi"),
        (0, "did not load the CUDA libraries libcudart, libcublas", "tensorflow[and-cuda]"),
    ],
)
def test_doctor_tells_the_driver_from_the_libraries(gpu_build, driver, code, found, cure):
    check = gpu_check(gpu_build(0), 1, driver(code))
    assert check["status"] == "failed"
    assert found in check["found"]
    assert cure in check["cure"]
