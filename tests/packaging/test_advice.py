"""What a Python with no packages is told to do. It runs the checkout, so it needs no wheel."""

import json
import shlex
import sys

import numpy as np
import pytest

from tests.hub import server
from tests.support import ROOT, advice, commands, hub, registry
from tests.support.jobs import lines, write_shards
from tests.support.models import mlp_rows
from tests.support.records import example, part_lines, write_records
from tfscore import _jars

pytestmark = pytest.mark.release

FIRST_ROW = """
import sys, tfscore
spark = tfscore.session()
print(tfscore.load(sys.argv[1]).predict(spark.sql("SELECT 5L x")).first().y)
"""


@pytest.fixture
def bare(venv):
    """Nor is any other Python on its PATH, where TensorFlow or Spark would be found."""
    folders = venv.variables["PATH"].split(":")
    kept = [each for each in folders if not each.startswith(sys.prefix)]
    venv.variables |= {"PATH": ":".join(kept), "PYTHONPATH": ROOT / "python"}
    return venv


@pytest.fixture
def with_spark(bare):
    bare.variables |= {"SPARK_HOME": _jars.spark_home()}
    return bare


@pytest.fixture
def job(lookup, tmp_path):
    """The arguments of a job that writes `lines(range(50))` to the folder `out`."""
    places = "--input", write_shards(tmp_path / "in", 1), "--output", tmp_path / "out"
    return "predict", "--model", lookup, *places, "--keep", "id", "--output-format", "text"


def script(venv, *arguments, **options):
    return venv.run("python", "-m", "tfscore", *arguments, **options)


def install(venv, message):
    """Through uv, whose cache spares each test a download."""
    venv.install(*advice.arguments(message, "pip install")[1:])


def test_the_script_is_told_to_install_spark_and_then_tensorflow(bare, job, lookup, tmp_path):
    message = script(bare, *job, status=2).stderr
    of_program = bare.run("python", "-c", FIRST_ROW, lookup, status=1).stderr.splitlines()[-1]
    assert advice.command(of_program, "pip") == advice.command(message, "pip")
    install(bare, message)

    message = script(bare, *job, status=1).stderr
    assert "TensorFlow was not found" in message
    install(bare, message)

    script(bare, *job)
    assert part_lines(tmp_path / "out") == lines(range(50))
    assert bare.run("python", "-c", FIRST_ROW, lookup).stdout.split()[-1] == "15"


def test_a_program_with_no_pyspark_is_told_to_use_spark_submit(bare, lookup, tmp_path):
    (tmp_path / "job.py").write_text(FIRST_ROW)
    message = bare.run("python", "job.py", lookup, status=1).stderr.splitlines()[-1]
    submit = _jars.spark_home() / "bin" / advice.command(message, "spark-submit")
    flags = "--conf", f"spark.tfscore.python={sys.executable}"
    done = bare.run(submit, *flags, "job.py", lookup, env={"SPARK_HOME": _jars.spark_home()})
    assert done.stdout.split()[-1] == "15"


def test_a_machine_with_no_tensorflow_is_told_to_compile(with_spark, job, lookup, tmp_path):
    message = script(with_spark, *job, status=1).stderr
    commands.cli(*advice.arguments(message, "tfscore compile"), lookup, "--output", tmp_path / "c")
    script(with_spark, *(tmp_path / "c" if word == lookup else word for word in job))
    assert part_lines(tmp_path / "out") == lines(range(50))


def test_a_missing_or_broken_tensorflow_is_cured_by_a_bundle(with_spark, job, tmp_path):
    def check(status):
        done = script(with_spark, "doctor", "--json", status=status)
        (checks,) = json.loads(done.stdout).values()
        return next(each for each in checks if each["check"] == "TensorFlow")

    missing = check(0)
    (site,) = with_spark.folder.glob("lib/*/site-packages")
    (site / "tensorflow").mkdir()
    for name in "__init__.py", "libtensorflow_cc.so.2":
        (site / "tensorflow" / name).write_text("# cut short")
    broken = check(1)
    # They advise the same, so a gigabyte is packed only once.
    ((bundle, flag),) = {
        (advice.command(cure, "tfscore bundle"), advice.command(cure, "--conf"))
        for cure in (missing["cure"], broken["cure"])
    }
    assert advice.command(missing["found"], "tfscore bundle") in bundle

    commands.cli(*shlex.split(bundle)[1:], cwd=tmp_path)
    script(with_spark, *job, *shlex.split(flag))

    assert part_lines(tmp_path / "out") == lines(range(50))
    (tmp_path / shlex.split(bundle)[-1]).unlink()


def test_the_hubs_client_is_all_that_a_hub_model_needs(spark, with_spark, tmp_path, monkeypatch):
    (tmp_path / "in.json").write_text("\n".join(json.dumps({"text": text}) for text in hub.TEXTS))
    job = (
        *("predict", "--model", "hf://team/model", "--input", "in.json", "--output", "out"),
        *("--feed", "input_ids=tokenize(text)", "--shards", 1),
    )
    with server.serve(tmp_path / "client", monkeypatch) as remote:
        remote.push("team/model", hub.assemble("bert-mean", tmp_path / "model"))
        install(with_spark, script(with_spark, *job, status=2).stderr)
        script(with_spark, *job)
    hub.assert_equal([*map(json.loads, part_lines(tmp_path / "out"))], hub.expected("bert-mean"))


def test_mlflows_client_is_all_that_a_registry_needs(with_spark, mlflow, tmp_path):
    x, port = mlp_rows(5), commands.free_port()
    mlflow.tensorflow.save_model(registry.Scale(2), tmp_path / "model", **registry.QUICKLY)
    registry.register(mlflow, "advised", (tmp_path / "model").as_uri())
    write_records(tmp_path / "in", [example(x=row) for row in x])
    job = "predict", "--model", "models:/advised/1", "--input", "in", "--output", "out"
    job += "--conf", f"spark.tfscore.python={sys.executable}"

    install(with_spark, script(with_spark, *job, status=2).stderr)

    # `mlflow server` itself needs more than the tests' mlflow-skinny.
    serve = "-m", "flask", "--app", "mlflow.server", "run", "--host", "127.0.0.1", "--port", port
    env = {"_MLFLOW_SERVER_FILE_STORE": mlflow.get_tracking_uri()}
    with commands.background(sys.executable, *serve, env=env, cwd=tmp_path) as process:
        commands.wait_for_port(process, port)
        script(with_spark, *job, env={"MLFLOW_TRACKING_URI": f"http://127.0.0.1:{port}"})
    found = [json.loads(line)["output_0"] for line in part_lines(tmp_path / "out")]
    np.testing.assert_allclose(found, registry.Scale(2)(x), atol=1e-5)


def test_a_jar_for_another_platform_names_the_target_that_builds_for_both():
    flags = "--conf", "spark.driver.extraJavaOptions=-Dos.arch=riscv64"
    done = commands.cli("doctor", *flags, status=1)
    # test_dist.py checks what it wrote. Run again, it would delete that.
    steps = advice.shell(f"{advice.command(done.stdout + done.stderr, 'make')} --dry-run", cwd=ROOT)
    assert "scripts/cross" in steps.stdout
