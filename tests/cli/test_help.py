"""`--help` and `--version` need neither Spark nor Java, and say what the jar's own code says."""

import pytest

from tests.support import commands


def printed_by_main(spark, words):
    jvm = spark._jvm
    console = getattr(getattr(jvm.scala, "Console$"), "MODULE$")
    out, before = jvm.java.io.ByteArrayOutputStream(), console.out()
    array = spark.sparkContext._gateway.new_array(jvm.java.lang.String, len(words))
    for index, word in enumerate(words):
        array[index] = word
    console.setOutDirect(jvm.java.io.PrintStream(out, True))
    try:
        assert jvm.io.tfscore.Main.run(array) == 0
    finally:
        console.setOutDirect(before)
    return out.toString()


@pytest.mark.parametrize(
    "line", ["--version", "--help", "help doctor", "bundle -h", "predict --model m --help"]
)
def test_the_script_answers_with_no_spark(spark, line, tmp_path):
    done = commands.cli(*line.split(), env={"SPARK_HOME": tmp_path, "PATH": tmp_path})
    assert "tfscore" in done.stdout
    assert done.stdout == printed_by_main(spark, line.split())


def test_help_for_an_unknown_command_is_left_to_the_jar(tmp_path):
    done = commands.cli("predcit", "--help", env={"SPARK_HOME": tmp_path}, status=2)
    assert "not a Spark installation" in done.stderr
