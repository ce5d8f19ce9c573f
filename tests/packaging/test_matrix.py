"""The packaged jars on each supported Spark, Scala, Java and TensorFlow; see docs/install.md."""

import json
from pathlib import Path

import pytest

from tests.support import ROOT, commands, packages
from tests.support.records import part_lines
from tfscore import _jars

pytestmark = pytest.mark.release

HERE = Path(__file__).parent


def use_jars_from_maven(home, spark, scala):
    """PyPI has no Spark 3.5 for Scala 2.13, so this swaps the jars for Maven Central's."""
    project = home / "from-maven"
    project.mkdir()
    (project / "settings.gradle").touch()
    (project / "build.gradle").write_text(f"""
        plugins {{ id 'java' }}
        repositories {{ mavenCentral() }}
        dependencies {{ runtimeOnly 'org.apache.spark:spark-mllib_{scala}:{spark}' }}
        tasks.register('jars', Sync) {{ from configurations.runtimeClasspath; into '../jars' }}
    """)
    commands.run(ROOT / "scripts" / "gradle", "jars", cwd=project)


def unresolved(jar, home):
    """What the jar refers to and this Spark lacks."""
    classes = f"{home}/jars/*:{jar}"
    done = commands.run("java", "-cp", classes, HERE / "CheckLinkage.java", jar)
    *problems, references = done.stdout.splitlines()
    assert int(references) > 1000
    return problems


@pytest.mark.parametrize(
    ("spark", "scala", "java", "tensorflow"),
    [
        ("3.5.0", "2.12", "8", "2.15.1"),
        ("3.5.0", "2.13", "default", "2.22.0"),
        ("3.5.10", "2.12", "default", "2.22.0"),
        ("4.0.0", "2.13", "default", "2.15.1"),
        ("4.3.0", "2.13", "default", "2.22.0"),
    ],
)
def test_the_wheel_links_and_scores(venv, wheel, mnist_job, spark, scala, java, tensorflow):
    folder, line = venv.folder.parent, "4" if spark.startswith("4.") else "3.5"
    variables = {"JAVA_HOME": packages.java_8()} if java == "8" else {}
    venv.install(wheel, f"pyspark=={spark}", f"tensorflow-cpu=={tensorflow}")
    if (line, scala) == ("3.5", "2.13"):
        use_jars_from_maven(venv.spark_home, spark, scala)
    (jar,) = wheel.parent.glob(f"tfscore-spark{line}_{scala}-*.jar")

    assert unresolved(jar, venv.spark_home) == []
    arguments = mnist_job.model, mnist_job.shards, folder
    done = venv.run("python", HERE / "smoke.py", *arguments, env=variables)

    found = json.loads(done.stdout.splitlines()[-1])
    expected = mnist_job.expected_lines()
    assert part_lines(folder / "files") == expected
    ways = ["json", "parquet", "columnar", "fallback", "predict", "pipeline", "sql"]
    assert found["lines"] == dict.fromkeys(ways, sorted(expected))
    assert (found["spark"], found["scala"][:4]) == (spark, scala)
    assert java == "default" or found["java"] == "1.8"
    assert [Path(each).is_relative_to(venv.folder) for each in found["tensorflow"]] == [True]


def test_the_linkage_check_finds_a_jar_that_was_built_for_another_spark(wheel):
    (jar,) = wheel.parent.glob("tfscore-spark3.5_2.13-*.jar")
    problems = unresolved(jar, _jars.spark_home())
    assert any("org.apache.spark.sql." in problem for problem in problems)
