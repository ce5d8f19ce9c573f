"""Seeded random queries give the same rows with a model's function as with a Python UDF."""

import random
from collections import Counter

import pytest
import tensorflow as tf
from pyspark.sql import functions as F

import tfscore
from tests.support import models
from tests.support.plans import plan

# Integers, so that no rounding decides a comparison. Each works on tensors and on numbers.
FUNCTIONS = {"f": lambda x: (x * 7 + 3) % 11, "g": lambda x: (x * x) % 5}

QUERIES = [
    "SELECT id, {value}, {value} FROM numbers",
    "SELECT id, {value} FROM numbers WHERE {test}",
    "SELECT * FROM (SELECT id, {value} AS v FROM numbers) WHERE v > 2",
    "SELECT id FROM numbers ORDER BY {value}, id LIMIT 7",
    "SELECT b, sum({value}), count(DISTINCT {value}) FROM numbers GROUP BY b",
    "SELECT {call} AS k, @f(max(a)) + count(*) FROM numbers GROUP BY k",
    "SELECT b FROM numbers GROUP BY b HAVING @g(sum({value})) > 0",
    "SELECT b, max({value}) FROM numbers GROUP BY ROLLUP(b)",
    "SELECT id, sum({value}) OVER (PARTITION BY {value} ORDER BY id) FROM numbers",
    "SELECT id, explode(array({value}, {value})) FROM numbers",
    "SELECT id, n FROM numbers JOIN range(4) r(n) ON {call} = n",
    "SELECT id, n FROM numbers JOIN range(4) r(n) ON @f(a + n) > 5 AND {test}",
    "SELECT id, @g(v) FROM range(50) r LEFT JOIN (SELECT id, {value} v FROM numbers) USING (id)",
    "SELECT id FROM numbers WHERE a IN (SELECT {value} FROM numbers WHERE {test})",
    "SELECT {value} FROM numbers UNION SELECT {value} FROM numbers WHERE {test}",
    """WITH s AS (SELECT id, {call} AS v FROM numbers)
       SELECT l.id, l.v, r.v FROM s l JOIN s r ON l.id = r.id + 1 WHERE l.v <> r.v""",
]


class Writer:
    """Each `{name}` of a query becomes a new random expression, with `@` before a function."""

    def __init__(self, seed):
        self.random = random.Random(seed)

    def __getitem__(self, name):
        return getattr(self, name)(2)

    def call(self, depth):
        return f"@{self.random.choice('fg')}({self.value(depth - 1)})"

    def value(self, depth):
        if depth <= 0:
            return self.random.choice(["a", "b", "id"])
        left, right = self.call(depth), self.value(depth - 1)
        choice = f"CASE WHEN {self.test(depth - 1)} THEN {left} ELSE {right} END"
        sums = f"({left} + {right})", f"coalesce({right}, {left})"
        return self.random.choice([left, left, choice, *sums])

    def test(self, depth):
        plain = f"{self.value(depth)} > {self.random.randrange(6)}"
        if depth <= 0:
            return plain
        other = self.test(depth - 1)
        return self.random.choice([plain, f"({other} AND {plain})", f"({other} OR NOT {plain})"])


def as_signature(function):
    return lambda x: {"y": function(x)}


def as_udf(function):
    return F.udf(lambda x: None if x is None else function(x), "long", useArrow=False)


@pytest.fixture(scope="module", autouse=True)
def numbers(spark, tmp_path_factory):
    for name, function in FUNCTIONS.items():
        path, spec = tmp_path_factory.mktemp(name), tf.TensorSpec([None], tf.int64)
        models.export(path, as_signature(function), x=spec)
        tfscore.load(path).register(f"model_{name}")
        spark.udf.register(f"udf_{name}", as_udf(function))
    rows = spark.range(0, 40, 1, 2).selectExpr("id", "nullif(id % 7, 3) a", "nullif(id % 4, 0) b")
    rows.createOrReplaceTempView("numbers")


@pytest.mark.parametrize(
    "seed", [0, *(pytest.param(seed, marks=pytest.mark.all) for seed in range(1, 6))]
)
@pytest.mark.parametrize("shape", range(len(QUERIES)))
def test_the_function_equals_a_python_udf(spark, shape, seed):
    query = QUERIES[shape].format_map(Writer(f"{shape} {seed}"))
    found, expected = (spark.sql(query.replace("@", prefix)) for prefix in ("model_", "udf_"))
    assert "TfPredict" in plan(found), query
    assert Counter(map(tuple, found.collect())) == Counter(map(tuple, expected.collect())), query
