"""Choosing the jar, configuring a new Spark, and attaching to one that has no jar."""

import json
import os
import shlex
import sys
import textwrap
import zipfile

import pytest
from pyspark.sql import SparkSession

import tfscore
from tests.support import ROOT, advice, commands
from tests.support.records import part_lines
from tfscore import _classic, _jars, _launcher
from tfscore._settings import EXTENSION

JARS = [f"tfscore-spark{variant}-0.2.0.jar" for variant in ("3.5_2.12", "3.5_2.13", "4_2.13")]


@pytest.fixture
def home(tmp_path, monkeypatch):
    """A SPARK_HOME that only has the names that the choice of jar goes by, and no JVM yet."""
    (tmp_path / "jars").mkdir()
    (tmp_path / "ours").mkdir()
    for name in JARS:
        (tmp_path / "ours" / name).touch()
    monkeypatch.setattr(_jars, "_PACKAGED_JARS", tmp_path / "ours")
    monkeypatch.setattr(_classic, "running_jvm", lambda: None)
    monkeypatch.setenv("SPARK_HOME", str(tmp_path))
    monkeypatch.setenv("SPARK_CONF_DIR", str(tmp_path))
    return tmp_path


def configured(home, core="2.13-4.0.0", **settings):
    (home / "jars" / f"spark-core_{core}.jar").touch()
    return tfscore.configure(SparkSession.builder.config(map=settings))._options


@pytest.mark.parametrize(
    ("core", "jar"),
    [
        ("2.12-3.5.0", JARS[0]),
        ("2.12-3.5.2-amzn-1", JARS[0]),
        ("2.13-3.5.10", JARS[1]),
        ("2.13-4.3.0", JARS[2]),
    ],
)
def test_the_jar_is_chosen_by_the_spark_and_scala_versions(home, core, jar):
    assert configured(home, core) == {
        "spark.jars": (home / "ours" / jar).as_uri(),
        "spark.sql.extensions": EXTENSION,
        "spark.tfscore.python": sys.executable,
    }


def test_an_unsupported_spark_is_refused_with_the_supported_ones(home):
    with pytest.raises(tfscore.TfScoreError, match=r"Spark 3\.4\.1.*Spark 3\.5"):
        configured(home, "2.12-3.4.1")


def test_the_builders_own_settings_are_kept(home):
    own = {"spark.jars": "a.jar", "spark.sql.extensions": "a.B", "spark.tfscore.python": "/py"}
    assert configured(home, **own) == {
        "spark.jars": f"a.jar,{(home / 'ours' / JARS[2]).as_uri()}",
        "spark.sql.extensions": f"a.B,{EXTENSION}",
        "spark.tfscore.python": "/py",
    }


def test_the_jars_and_extensions_of_spark_defaults_are_kept(home):
    defaults = "# spark.jars no.jar\nspark.jars  a.jar,\\\n  b.jar\nspark.sql.extensions=a.B\n"
    (home / "spark-defaults.conf").write_text(defaults)
    settings = configured(home)
    assert settings["spark.jars"].split(",")[:-1] == ["a.jar", "b.jar"]
    assert settings["spark.sql.extensions"] == f"a.B,{EXTENSION}"


def test_configuring_twice_adds_nothing(home):
    once = configured(home)
    assert configured(home, **once) == once


def test_a_builder_for_a_connect_server_is_left_alone(home):
    remote = {"spark.remote": "sc://127.0.0.1:1"}
    assert configured(home, **remote) == remote


def test_session_returns_the_active_one(spark):
    assert tfscore.session() is spark


@pytest.fixture
def jar_refusal(spark):
    """What a Spark that cannot take the jar says."""
    thread = spark._jvm.java.lang.Thread.currentThread()
    loader = thread.getContextClassLoader()
    thread.setContextClassLoader(spark._jvm.java.lang.ClassLoader.getSystemClassLoader())
    try:
        with pytest.raises(tfscore.TfScoreError, match="without the tfscore jar") as caught:
            tfscore.session()
    finally:
        thread.setContextClassLoader(loader)
    return caught


def test_a_spark_that_cannot_take_the_jar_says_how_to_start_it(jar_refusal):
    assert advice.command(jar_refusal, "--jars") == f"--jars {commands.jar()}"


@pytest.mark.parametrize(
    ("core", "task"), [("2.13-4.0.0", "gradle --console=plain jar"), ("2.12-3.5.0", "scripts/jars")]
)
def test_a_checkout_with_no_jar_is_told_what_to_make(home, core, task):
    for name in JARS:
        (home / "ours" / name).unlink()
    with pytest.raises(tfscore.TfScoreError, match="There is no tfscore-spark") as caught:
        configured(home, core)
    # A real build would replace the jar that the other tests are running.
    assert task in advice.shell(f"{advice.command(caught, 'make')} --dry-run", cwd=ROOT).stdout


def submit(folder, program, *flags, **options):
    (folder / "program.py").write_text(textwrap.dedent(program))
    done = commands.spark_submit(*flags, folder / "program.py", **options)
    return json.loads(done.stdout.splitlines()[-1])


STARTED_WITH_THE_JAR = """
    import json, tfscore
    from pyspark.sql import SparkSession
    # As where the jar cannot be added.
    tfscore._classic._submit_class_loader = lambda jvm: None
    spark = {start}
    print(json.dumps(tfscore.load("{model}").predict(spark.sql("SELECT 5L x")).first().y))
"""


@pytest.mark.all
def test_the_advised_flag_starts_spark_with_the_jar(jar_refusal, lookup, tmp_path):
    program = STARTED_WITH_THE_JAR.format(start="SparkSession.builder.getOrCreate()", model=lookup)
    assert submit(tmp_path, program, *shlex.split(advice.command(jar_refusal, "--jars"))) == 15


@pytest.mark.all
def test_the_advised_line_starts_spark_with_the_jar(jar_refusal, lookup):
    start = advice.command(jar_refusal, "tfscore.configure")
    assert commands.python(STARTED_WITH_THE_JAR.format(start=start, model=lookup)) == 15


@pytest.mark.all
def test_under_spark_submit_the_users_jar_stays_and_the_extension_works(mlp, tmp_path):
    with zipfile.ZipFile(tmp_path / "own.jar", "w") as own:
        own.writestr("own.txt", "")
    program = f"""
        import json, tfscore
        spark = tfscore.session()
        spark.sql("SELECT array(1f, 2f, 3f, 4f) AS x").createTempView("t")
        scored = spark.sql("SELECT * FROM tf_predict(TABLE(t), '{mlp}')")
        print(json.dumps([spark.conf.get("spark.jars").split(","), scored.columns]))
    """

    jars, columns = submit(tmp_path, program, "--jars", tmp_path / "own.jar")

    assert [jar.rpartition("/")[2] for jar in jars] == ["own.jar", commands.jar().name]
    assert columns == ["x", "y"]


@pytest.mark.all
def test_two_executors_started_without_the_jar_each_load_in_memory_models_once(tmp_path):
    # A local cluster keeps its executors' logs in SPARK_HOME.
    (tmp_path / "home").mkdir()
    for name in ("bin", "jars", "python"):
        (tmp_path / "home" / name).symlink_to(_jars.spark_home() / name)
    program = """
        import json, numpy as np, tensorflow as tf, tf_keras as keras, tfscore
        from pyspark.sql import SparkSession
        spark = SparkSession.builder.getOrCreate()
        df = spark.range(0, 64, 1, 16).selectExpr("array(float(id)) AS x")
        df.count()

        network = keras.Sequential([keras.Input((1,), name="x"), keras.layers.Dense(1, name="y")])
        network.set_weights([np.array([[2.0]]), np.array([1.0])])
        with tf.Graph().as_default(), tf.compat.v1.Session() as sess:
            y, scale = tf.compat.v1.placeholder(tf.float32, [None, 1], "y"), tf.Variable(10.0)
            sess.run(scale.initializer)
            second = tfscore.from_session(sess, y, {"z": y * scale})
        scored = second.predict(tfscore.from_keras(network).predict(df))
        print(json.dumps([row.z[0] for row in scored.collect()]))
        spark.stop()
    """
    wait_for_both = {"spark.scheduler.minRegisteredResourcesRatio": 1, "spark.cores.max": 2}
    flags = ["--master", commands.TWO_EXECUTORS, *commands.conf_flags(wait_for_both)]

    found = submit(tmp_path, program, *flags, env={"SPARK_HOME": tmp_path / "home"})

    assert found == [(2 * x + 1) * 10 for x in range(64)]
    logs = [log.read_text() for log in tmp_path.glob("home/work/*/[01]/stderr")]
    assert [log.count("Loaded model") for log in logs] == [2, 2]


class TestLauncher:
    def test_master_and_conf_reach_spark_submit_and_its_status_comes_back(self, tmp_path):
        (tmp_path / "jars").mkdir()
        (tmp_path / "jars" / "spark-core_2.13-4.0.0.jar").touch()
        (tmp_path / "bin").mkdir()
        (tmp_path / "bin" / "spark-submit").write_text('#!/bin/sh\nprintf "%s\\n" "$@"\nexit 7\n')
        (tmp_path / "bin" / "spark-submit").chmod(0o755)
        arguments = ["doctor", "--master=local[1]", "--conf", "spark.no.value"]
        settings = ["--conf", "spark.driver.memory=3g", "--conf=spark.archives=a.zip"]

        done = commands.cli(*arguments, *settings, env={"SPARK_HOME": tmp_path}, status=7)

        assert done.stdout.splitlines() == [
            *("--conf", "spark.master=local[1]", "--conf", "spark.driver.memory=3g"),
            *("--conf", "spark.archives=a.zip"),
            *("--conf", f"spark.tfscore.python={sys.executable}"),
            *("--conf", f"spark.sql.extensions={EXTENSION}"),
            *("--class", "io.tfscore.Main", os.fspath(commands.jar()), *arguments),
        ]

    def test_a_wrong_spark_home_is_a_wrong_call(self, tmp_path):
        done = commands.cli("doctor", env={"SPARK_HOME": tmp_path}, status=2)
        assert done.stderr.startswith(f"tfscore: {tmp_path} is not a Spark installation")

    def test_as_a_wheel_task_it_uses_the_running_spark_and_fails_by_raising(
        self, spark, mnist_job, tmp_path, monkeypatch
    ):
        arguments = [str(each) for each in mnist_job.arguments(tmp_path / "out")]
        monkeypatch.setattr(sys, "argv", ["tfscore", *arguments])

        _launcher.main()
        with pytest.raises(tfscore.TfScoreError, match="overwrite"):
            _launcher.main()

        assert part_lines(tmp_path / "out") == mnist_job.expected_lines()
        assert spark.range(3).count() == 3
