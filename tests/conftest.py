"""Fixtures of the end-to-end tests, which run on real Spark and real TensorFlow."""

import contextlib
import os
import sys

import pytest
from pyspark.sql import SparkSession

import tfscore
from tests.support import ROOT, commands
from tfscore import _launcher

os.environ.update(commands.environment())


@pytest.fixture(scope="session", autouse=True)
def spark_defaults(tmp_path_factory):
    """Makes every Spark that a test starts, in any process, small and local."""
    folder = tmp_path_factory.mktemp("spark-conf")
    settings = {
        **commands.LOCAL_SETTINGS,
        "spark.master": "local[2]",
        "spark.sql.warehouse.dir": folder / "warehouse",
        # Short runs never earn back the optimising compiler's time.
        "spark.driver.defaultJavaOptions": "-XX:TieredStopAtLevel=1 -XX:+UseSerialGC",
        "spark.executor.defaultJavaOptions": "-XX:TieredStopAtLevel=1 -XX:+UseSerialGC",
    }
    lines = [f"{key} {value}\n" for key, value in settings.items()]
    (folder / "spark-defaults.conf").write_text("".join(lines))
    os.environ["SPARK_CONF_DIR"] = str(folder)
    os.environ["TFSCORE_CACHE_DIR"] = str(tmp_path_factory.mktemp("cache"))


@pytest.fixture(scope="session")
def spark(spark_defaults):
    """One local[2] Spark for all tests. A test that changes a setting puts it back."""
    session = tfscore.configure(SparkSession.builder.config("spark.driver.memory", "2g"))
    session = session.getOrCreate()
    yield session
    session.stop()


@pytest.fixture(scope="session")
def corpus():
    """Models and records from other projects, which are kept outside this repository."""
    folder = ROOT.parent / "shared" / "corpus"
    if not folder.is_dir():
        pytest.skip(f"the corpus of third-party models and records is not at {folder}")
    return folder


@pytest.fixture(scope="session")
def mlp(tmp_path_factory):
    """The path of a SavedModel from `x` [N, 4] to `y` [N, 2]."""
    from tests.support.models import export_mlp

    return export_mlp(tmp_path_factory.mktemp("mlp") / "model")


@pytest.fixture(scope="session")
def mnist_job(tmp_path_factory):
    """A `tests.support.models.MnistJob`."""
    from tests.support.models import make_mnist_job

    return make_mnist_job(tmp_path_factory.mktemp("mnist"))


@pytest.fixture(scope="session")
def lookup(tmp_path_factory):
    """The path of `tests.support.jobs.export_lookup`'s model."""
    from tests.support.jobs import export_lookup

    return export_lookup(tmp_path_factory.mktemp("lookup") / "model")


@pytest.fixture(scope="session")
def pretrained(tmp_path_factory):
    """The path of a Hugging Face folder from `tests.support.pretrained`."""
    from tests.support.pretrained import write_pretrained

    return write_pretrained(tmp_path_factory.mktemp("pretrained"))


@pytest.fixture(scope="session")
def mlflow(tmp_path_factory):
    """MLflow, with an empty registry that child processes use too."""
    from tests.support import registry

    with pytest.MonkeyPatch.context() as monkeypatch:
        yield registry.start(tmp_path_factory.mktemp("mlflow"), monkeypatch)


@pytest.fixture
def script(spark, monkeypatch):
    """Runs the `tfscore` script in this process, which has a Spark already."""

    def run(*arguments):
        monkeypatch.setattr(sys, "argv", ["tfscore", *map(str, arguments)])
        _launcher.main()

    return run


@pytest.fixture
def conf(spark):
    """Sets a setting of the session for one test."""
    changed = []

    def change(key, value):
        changed.append((key, spark.conf.get(key, None)))
        spark.conf.set(key, value)

    yield change
    for key, value in reversed(changed):
        spark.conf.unset(key) if value is None else spark.conf.set(key, value)


@pytest.fixture(scope="module", params=["auto", pytest.param("onnxruntime", marks=pytest.mark.all)])
def engine(request):
    """Runs a module as it is, and with every model that can go there on ONNX Runtime."""
    from tests.support.engines import preferring_onnx_runtime

    with preferring_onnx_runtime() if request.param != "auto" else contextlib.nullcontext():
        yield request.param


@pytest.fixture(params=["node", "fallback"])
def route(request, conf):
    """Runs a test through the plan node, and through `Dataset.mapPartitions`."""
    conf("spark.tfscore.fallback", str(request.param == "fallback").lower())
    return request.param


@pytest.fixture(params=["node", pytest.param("fallback", marks=pytest.mark.all)])
def route_in_test_all(request, conf):
    """The same for long suites, whose fallback runs only in `make test-all`."""
    conf("spark.tfscore.fallback", str(request.param == "fallback").lower())
