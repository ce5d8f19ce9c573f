"""Tables of one format in a running Spark, and `tfscore predict` inside that Spark."""

import json
import shlex
import uuid

import pytest

from tests.support import ROOT, packages
from tfscore import TfScoreError, _classic

# The newest Spark that both Delta and Iceberg are built for; their versions are in build.gradle.
SPARK = "4.1.4"
PROPERTIES = {
    "parquet": {"team": "ads"},
    "delta": {
        "team": "ads",
        "delta.enableDeletionVectors": "true",
        "delta.columnMapping.mode": "name",
    },
    "iceberg": {"team": "ads", "write.delete.mode": "merge-on-read"},
}
DELTA, ICEBERG = (
    pytest.mark.parametrize(
        "logged_lake", [pytest.param(kind, marks=pytest.mark.all)], indirect=True
    )
    for kind in ("delta", "iceberg")
)


def install(warehouse):
    """The home of a Spark for Delta and Iceberg, and the settings that give it both."""
    packages.jars("lakeJars")
    return packages.wheels(f"pyspark=={SPARK}") / "pyspark", {
        "spark.driver.extraClassPath": ROOT / "build" / "lakes" / "jars" / "*",
        "spark.sql.extensions": "io.delta.sql.DeltaSparkSessionExtension",
        "spark.sql.catalog.spark_catalog": "org.apache.spark.sql.delta.catalog.DeltaCatalog",
        "spark.databricks.delta.snapshotPartitions": 1,
        "spark.sql.catalog.ice": "org.apache.iceberg.spark.SparkCatalog",
        "spark.sql.catalog.ice.type": "hadoop",
        "spark.sql.catalog.ice.warehouse": warehouse,
        "spark.sql.catalog.ice.cache-enabled": "false",
    }


class Lake:
    """In a statement or a command, `{a}` is a table's name that no other test uses."""

    def __init__(self, gateway, session, kind, model):
        self.gateway, self.session, self.kind, self.model = gateway, session, kind, model
        self.prefix = f"{'ice.db.' if kind == 'iceberg' else ''}t{uuid.uuid4().hex[:8]}_"
        self.names = {}

    def __getitem__(self, name):
        return self.names.get(name, self.prefix + name)

    def sql(self, statement):
        rows = self.session.sql(statement.format_map(self)).toJSON().collectAsList()
        return [json.loads(row) for row in rows]

    def rows(self, table, columns="id, y"):
        found = self.sql(f"SELECT {columns} FROM {{{table}}} ORDER BY id")
        return [tuple(row.values()) for row in found]

    def create(self, table, columns, partitioning=None):
        properties = ", ".join(f"'{key}'='{value}'" for key, value in PROPERTIES[self.kind].items())
        clause = f"PARTITIONED BY ({partitioning})" if partitioning else ""
        self.sql(
            f"CREATE TABLE {{{table}}} ({columns}) USING {self.kind} {clause} "
            f"TBLPROPERTIES ({properties})"
        )

    def add_events(self, day, ids, x="id"):
        """Adds rows to `{events}`, for a day of December 2026."""
        self.sql(
            f"INSERT INTO {{events}} SELECT id, {x}, DATE '2026-12-{day}' "
            f"FROM range({ids.start}, {ids.stop}, 1, 1)"
        )

    def exists(self, table):
        return self.session.catalog().tableExists(self[table])

    def strings(self, texts):
        array = self.gateway.new_array(self.gateway.jvm.java.lang.String, len(texts))
        for index, text in enumerate(texts):
            array[index] = text
        return array

    def refuses(self, flags, message):
        with pytest.raises(TfScoreError, match=message) as caught:
            self.predict(flags)
        assert caught.value.kind == "usage"
        return caught

    def words(self, flags):
        return [
            "predict",
            *("--model", str(self.model)),
            *(word.format_map(self) for word in shlex.split(flags)),
        ]

    def predict(self, flags):
        """Returns what the command prints, or raises its failure."""
        jvm, array = self.gateway.jvm, self.strings(self.words(flags))
        console = getattr(getattr(jvm.scala, "Console$"), "MODULE$")
        printed, before = jvm.java.io.ByteArrayOutputStream(), console.out()
        console.setOutDirect(jvm.java.io.PrintStream(printed, True))
        try:
            _classic.call(jvm.io.tfscore.Main.main, array)
        finally:
            console.setOutDirect(before)
        return printed.toString()


def scores(*ranges):
    """What the lookup model gives for events with these ids."""
    return [(i, 3 * i) for ids in ranges for i in ids]
