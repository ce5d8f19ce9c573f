"""A served model gives what its files give, through every way to call it."""

import itertools
import json

import numpy as np
import pytest
import tensorflow as tf
from pyspark.ml import PipelineModel

import tfscore
from tests.feeds.test_column_types import SPARK_TYPES, random_values
from tests.models.test_corpus import HALF, TAXI, TFX, assert_same, taxi_records
from tests.support import ROOT, commands, images, jobs, records
from tests.support.models import export, reference
from tests.support.scoring import Reason, column, frame, outcomes, refused
from tfscore import _jars
from tfscore.ml import TfScoreModel

HALF_PLUS_TWO = f"{HALF}half_plus_two_cpu/00000123"
QUANTIZED = {tf.qint8: tf.int8, tf.quint8: tf.uint8, tf.qint16: tf.int16, tf.quint16: tf.uint16}
QUANTIZED[tf.qint32] = tf.int32
COMPLEX = {tf.complex64: tf.float32, tf.complex128: tf.float64}


@pytest.mark.parametrize("signature", ["serving_default", "classify_x_to_y", "regress_x_to_y"])
def test_half_plus_two_predicts_classifies_and_regresses(spark, corpus, any_server, signature):
    path, xs = corpus / HALF_PLUS_TWO, [float(x) for x in range(50)]
    feed = None if signature == "serving_default" else {"inputs": "example(x)"}
    served, local = (
        tfscore.load(where, signature=signature).predict(frame(spark, "x float", xs), feed=feed)
        for where in (any_server.serve("half", path, 123), path)
    )
    assert (served.schema, served.collect()) == (local.schema, local.collect())
    assert np.ravel(column(served, served.columns[-1])).tolist() == [x / 2 + 2 for x in xs]


@pytest.mark.parametrize(
    "signature",
    [
        "predict",
        *(pytest.param(key, marks=pytest.mark.all) for key in ["classification", "regression"]),
    ],
)
def test_the_taxi_estimator_scores_its_records(corpus, any_server, tmp_path, signature):
    folder = corpus / TFX / "csv_example_gen" / "unlabelled"
    model = tfscore.load(any_server.serve("taxi", corpus / TAXI), signature=signature)
    report = model.predict_files(folder, tmp_path / "out", shards=1)
    assert (report.rows, report.engine) == (2459, "serving")
    rows = [json.loads(line) for line in records.part_lines(tmp_path / "out")]
    loaded = tf.saved_model.load(str(corpus / TAXI))
    expected = loaded.signatures[signature](tf.constant(taxi_records(corpus, "unlabelled")))
    assert list(rows[0]) == sorted(expected)
    for key, values in expected.items():
        assert_same([row[key] for row in rows], values.numpy())


@pytest.fixture(scope="module")
def photos(tmp_path_factory):
    """A model of JPEG bytes with three outputs, and a folder of photos of which one is cut."""
    folder = tmp_path_factory.mktemp("photos")

    def describe(jpeg):
        def decode(one):
            return tf.image.resize(tf.io.decode_jpeg(one, channels=3), (4, 4))

        pixels = tf.map_fn(decode, jpeg, fn_output_signature=tf.float32)
        colour = tf.reduce_mean(pixels, [1, 2])
        name = tf.gather(["red", "green", "blue"], tf.argmax(colour, 1))
        return {"colour": colour, "name": name, "bytes": tf.strings.length(jpeg)}

    jpegs = [tf.io.encode_jpeg(photo).numpy() for photo in images.photographs(30, 48)]
    (folder / "in").mkdir()
    for index, jpeg in enumerate([*jpegs, jpegs[0][:99]]):
        (folder / "in" / f"{index:02}.jpg").write_bytes(jpeg)
    path = export(folder / "model", describe, jpeg=tf.TensorSpec([None], tf.string))
    return path, folder / "in", reference(path, jpeg=jpegs)


def test_jpeg_bytes_give_several_outputs_and_a_cut_file_an_error(any_server, photos, tmp_path):
    path, folder, expected = photos
    model = tfscore.load(any_server.serve("photos", path))
    model.predict_files(folder, tmp_path / "out", on_error="keep", keep=["_file"], shards=1)
    rows = [json.loads(line) for line in records.part_lines(tmp_path / "out")]
    *good, cut = sorted(rows, key=lambda row: row["_file"])
    assert "the model rejected the input" in cut["_error"]
    for key, values in expected.items():
        assert_same([row[key] for row in good], values)


@pytest.fixture(scope="module")
def every_type(tmp_path_factory):
    """A model that hands back an input of each type, and for each its Spark type and values."""
    random, columns = np.random.default_rng(0), {}
    for dtype in [*SPARK_TYPES, *QUANTIZED, *COMPLEX]:
        plain = {**QUANTIZED, **COMPLEX}.get(dtype, dtype)
        shape = [40, 3, 2] if dtype.is_complex else [40, 3]
        nested = "array<" * (len(shape) - 1) + SPARK_TYPES[plain] + ">" * (len(shape) - 1)
        columns[dtype.name] = nested, random_values(random, plain, shape).tolist()

    def same(**inputs):
        return {f"same_{name}": tf.identity(value) for name, value in inputs.items()}

    specs = {name: tf.TensorSpec([None, 3], name) for name in columns}
    return export(tmp_path_factory.mktemp("types") / "model", same, **specs), columns


def frame_of(spark, columns):
    schema = ", ".join(f"{name} {nested}" for name, (nested, _) in columns.items())
    return frame(spark, schema, *(values for _, values in columns.values()))


@pytest.mark.parametrize("in_content", [False, True], ids=["lists", "content"])
def test_every_type_comes_back_unchanged(spark, server, any_server, every_type, in_content):
    server.switches.answers_in_content = in_content
    path, columns = every_type
    df = frame_of(spark, columns)
    fetch = {f"y_{name}": f"same_{name}" for name in columns} | {"y_string": "binary(same_string)"}
    rows = tfscore.load(any_server.serve("types", path)).predict(df, fetch=fetch).collect()
    for name, (_, values) in columns.items():
        assert [row[f"y_{name}"] for row in rows] == values, name
    if any_server is server:
        sent = server.seen.last.inputs.items()
        assert [key for key, proto in sent if not proto.tensor_content] == ["string"]


def test_every_input_is_sent_and_only_fetched_outputs_are_asked_for(spark, server, tmp_path):
    spec = tf.TensorSpec([None])
    path = export(tmp_path / "model", lambda a, b: {"p": a + 1, "q": b + 1}, a=spec, b=spec)
    model = tfscore.load(server.serve("two", path))
    df = frame(spark, "a float, b float", [1.0, 2.0], [5.0, 6.0])
    rows = model.predict(df, fetch={"y": "p", "z": "p"}).select("y", "z").collect()
    assert rows == [(2, 2), (3, 3)]
    assert (sorted(server.seen.last.inputs), server.seen.last.output_filter) == (["a", "b"], ["p"])
    assert column(model.predict(df).select("q"), "q") == [6, 7]
    assert server.seen.last.output_filter == ["q"]
    with refused("Nothing feeds the input 'b'"):
        model.predict(df.drop("b"), fetch={"y": "p"})


def test_an_input_with_a_default_needs_no_column(any_server, tmp_path):
    module, two = tf.Module(), tf.constant(2.0)
    specs = tf.TensorSpec([None], name="x"), tf.TensorSpec([], name="by")
    module.serve = tf.function(lambda x, by=two: {"y": x * by}, input_signature=specs)
    tf.saved_model.save(module, str(tmp_path / "m"), module.serve)
    model = tfscore.load(any_server.serve("default", tmp_path / "m"))
    assert model.predict_instances([{"x": 4.0}]) == [{"y": 8.0}]
    assert model.predict_instances([{"x": 4.0}], feed={"by": "constant(3)"}) == [{"y": 12.0}]


def test_a_fixed_batch_is_filled_and_rows_of_other_shapes_run_apart(spark, server, tmp_path):
    spec = tf.TensorSpec([4, None], tf.int64)
    path = export(tmp_path / "model", lambda x: {"y": tf.reduce_sum(x, 1)}, x=spec)
    rows = [list(range(n % 3 + 1, 2 * (n % 3) + 2)) for n in range(61)]
    scored = tfscore.load(server.serve("fixed", path)).predict(frame(spark, "x array<long>", rows))
    assert (column(scored), set(server.seen.sizes)) == (list(map(sum, rows)), {4})


def test_a_model_that_mixes_rows_still_gives_each_its_own_result(spark, server, tmp_path):
    path = export(tmp_path / "m", lambda x: {"y": x + tf.reduce_mean(x)}, x=tf.TensorSpec([None]))
    df = frame(spark, "x float", [float(x) for x in range(100)])
    assert column(tfscore.load(server.serve("mixes", path)).predict(df)) == list(range(0, 200, 2))


@pytest.mark.parametrize("mixed", [0, 2e-3])
def test_a_gpus_rounding_is_told_from_mixing_of_the_same_size(spark, server, tmp_path, mixed):
    def product(x):
        ten_bits = tf.cast(tf.cast(x, tf.float16), tf.float32)
        return {"y": tf.where(tf.shape(x)[0] > 1, ten_bits, x) + mixed * tf.reduce_max(x)}

    path = export(tmp_path, product, x=tf.TensorSpec([None]))
    rows = np.random.default_rng(0).uniform(1, 2, 1000).astype("float32")
    model = tfscore.load(server.serve(f"rounds{int(mixed > 0)}", path))
    found = column(model.predict(frame(spark, "x float", rows.tolist())))
    np.testing.assert_allclose(found, rows * (1 + mixed), rtol=1e-6 if mixed else 1e-3)
    assert server.seen.sizes.count(1) >= 1000 if mixed else server.seen.sizes.count(1) < 50


@pytest.mark.parametrize("rows", [1, 100])
def test_a_random_model_is_refused_unless_it_is_allowed(server, tmp_path, rows):
    spec = tf.TensorSpec([None])
    path = export(tmp_path, lambda x: {"y": x + tf.random.uniform(tf.shape(x), 0, 0.5)}, x=spec)
    address = server.serve(f"noisy{rows}", path)
    with refused("'y' changed", "allow_random=true"):
        tfscore.load(address).predict_instances(list(range(rows)))
    found = tfscore.load(address, allow_random=True).predict_instances(list(range(rows)))
    assert [int(row["y"]) for row in found] == list(range(rows))


def test_labels_do_not_feel_the_padding_of_a_served_model(spark, server, tmp_path):
    random = np.random.default_rng(0)
    table = random.normal(size=(1000, 3)).astype("float32")

    def label(x):
        ids = tf.strings.to_hash_bucket_fast(tf.strings.split(x).to_tensor(""), 1000)
        return {"y": tf.argmax(tf.reduce_mean(tf.gather(table, ids), 1), 1)}

    path = export(tmp_path / "model", label, x=tf.TensorSpec([None], tf.string))
    for seed in range(3):
        texts = [
            " ".join(map(str, random.integers(999, size=n))) for n in random.integers(1, 30, 99)
        ]
        found = tfscore.load(server.serve(f"pads{seed}", path)).predict(
            frame(spark, "x string", texts)
        )
        assert column(found) == [int(label([text])["y"][0]) for text in texts]


def test_an_input_that_is_not_named_for_examples_needs_a_feed_of_records(server, tmp_path):
    spec, record = tf.TensorSpec([None], tf.string), records.example(review="good")
    path = export(tmp_path / "model", lambda text: {"y": tf.strings.length(text)}, text=spec)
    model, rows = tfscore.load(server.serve("lengths", path)), tmp_path / "rows"
    records.write_records(rows, [record])
    with refused("Nothing feeds the input 'text'", "text=_record", "review"):
        model.predict_files(rows, tmp_path / "out")
    for spec, length in ("review", 4), ("_record", len(record)):
        model.predict_files(rows, tmp_path / f"of{spec}", feed={"text": spec}, output_format="text")
        assert records.part_lines(tmp_path / f"of{spec}") == [str(length)]


def test_a_key_that_is_passed_through_comes_back(server, tmp_path):
    v1 = tf.compat.v1
    with tf.Graph().as_default(), v1.Session() as session:
        inputs = {name: v1.placeholder(tf.int64, [None]) for name in ["key", "x"]}
        outputs = {"id": inputs["key"], "y": 3 * inputs["x"]}
        v1.saved_model.simple_save(session, str(tmp_path / "model"), inputs, outputs)
    model, rows = tfscore.load(server.serve("keyed", tmp_path / "model")), [{"key": 7, "x": 2}]
    assert model.predict_instances(rows) == [{"id": 7, "y": 6}]
    assert model.predict_instances(rows, fetch={"id": "id"}) == [{"id": 7}]


def test_text_is_tokenized_for_a_served_model(spark, server, pretrained):
    (path,) = (pretrained / "saved_model").iterdir()
    served = tfscore.load(server.serve("text", path), tokenizer=pretrained)
    df = frame(spark, "text string", [" ".join(["the cat"] * (n % 5 + 1)) for n in range(60)])
    options = {"feed": {"input_ids": "tokenize(text)"}}
    found, expected = (
        m.predict(df, **options).collect() for m in (served, tfscore.load(pretrained))
    )
    for row, other in zip(found, expected, strict=True):
        for value, wanted in zip(row[1:], other[1:]):
            np.testing.assert_allclose(value, wanted, atol=1e-5)


def test_rows_keep_their_order_their_columns_and_their_files(spark, address, tmp_path, route):
    rows = "id AS x", "repeat('a', CAST(id % 7 AS INT)) AS note"
    spark.range(0, 9000, 1, 3).selectExpr(*rows).write.parquet(str(tmp_path / "in"))
    df = spark.read.parquet(str(tmp_path / "in"))
    place = "input_file_name()" if route == "node" else "''"
    found = tfscore.load(address).predict(df).selectExpr("x", "note", "y", place).collect()
    assert found == df.selectExpr("x", "note", "3 * x", place).collect()


def test_nulls_and_bad_rows_are_as_they_are_locally(spark, address, lookup):
    df = frame(spark, "x long", [None] * 20 + [-1 if x % 90 == 7 else x for x in range(300)])
    found = outcomes(tfscore.load(address), df)
    expected = [Reason("is not in [0, 10000)") if x % 90 == 7 else 3 * x for x in range(300)]
    assert found == [None] * 20 + expected


def test_sql_scores_with_a_labelled_version(spark, server, address, tmp_path):
    server.serve(address.split("/")[-1], jobs.export_lookup(tmp_path / "new", 5), 2)
    server.labels["stable"] = 1
    query = "SELECT y FROM tf_predict(TABLE(SELECT id AS x FROM range(4)), '{}'{})"
    assert column(spark.sql(query.format(address, ", version_label => 'stable'"))) == [0, 3, 6, 9]
    assert column(spark.sql(query.format(address, ""))) == [0, 5, 10, 15]


def test_a_frame_is_written_over_an_output_and_a_saved_stage_still_calls(spark, address, tmp_path):
    df = spark.range(0, 500, 1, 1).selectExpr("id", "id AS x")
    for mode in ["error", "overwrite"]:
        tfscore.load(address).write(df, tmp_path / "out", mode=mode, **jobs.TEXT)
    assert records.part_lines(tmp_path / "out") == jobs.lines(range(500))
    PipelineModel([TfScoreModel(modelPath=address, version=1)]).save(str(tmp_path / "saved"))
    assert column(PipelineModel.load(str(tmp_path / "saved")).transform(df.limit(3))) == [0, 3, 6]


@pytest.mark.all
def test_the_command_line_scores_with_no_tensorflow(address, tmp_path):
    (tmp_path / "libtensorflow_cc.so.2").write_text("no library")
    commands.cli(
        *("predict", "--model", address, "--input", jobs.write_shards(tmp_path / "in")),
        *("--output", tmp_path / "out", "--keep", "id", "--output-format", "text", "--shards", 1),
        *("--conf", f"spark.tfscore.tensorflow.path={tmp_path}"),
    )
    assert records.part_lines(tmp_path / "out") == jobs.lines(range(200))


def test_inspect_lists_the_signatures_and_suggests_a_command(address):
    found = json.loads(commands.cli("inspect", address, "--model-version", 1, "--json").stdout)
    assert (found["format"], found["version"]) == ("TensorFlow Serving", 1)
    assert [port["dtype"] for port in found["inputs"] + found["outputs"]] == ["int64", "int64"]
    assert found["command"].startswith(f"tfscore predict --model {address} --model-version 1 ")


@pytest.mark.all
def test_doctor_reaches_the_server_from_every_executor(address):
    flags = "--master", commands.TWO_EXECUTORS, "--conf", "spark.executor.instances=2"
    small = "--conf", "spark.executor.memoryOverhead=384m"
    done = commands.cli("doctor", "--json", "--model", address, *flags, *small)
    assert "overhead" not in (done.stdout + done.stderr).lower()
    places = json.loads(done.stdout)
    assert sorted(place.split()[0] for place in places) == ["driver", "executor", "executor"]
    for checks in places.values():
        found = {check["check"]: check for check in checks}
        assert f"runs version 1 of {address}" in found["model server"]["found"]
        assert "TensorFlow" not in found


@pytest.fixture(scope="module")
def cases(spark, corpus, stand_in, photos, every_type, tmp_path_factory):
    """For each kind of model: its address, a signature, Parquet rows, and its local results."""
    examples = [records.example(x=float(n)) for n in range(20)]
    jpegs = [file.read_bytes() for file in sorted(photos[1].iterdir())[:-1]]
    typed = {**every_type[1], "string": ("array<string>", [["a", "é", ""]] * 40)}
    half, found = corpus / HALF_PLUS_TWO, []
    for path, signature, columns in [
        (half, "serving_default", {"x": ("float", [float(n) for n in range(20)])}),
        (half, "classify_x_to_y", {"inputs": ("binary", examples)}),
        (half, "regress_x_to_y", {"inputs": ("binary", examples)}),
        (
            corpus / TAXI,
            "predict",
            {"examples": ("binary", taxi_records(corpus, "unlabelled")[:50])},
        ),
        (photos[0], "serving_default", {"jpeg": ("binary", jpegs)}),
        (every_type[0], "serving_default", typed),
    ]:
        rows = str(tmp_path_factory.mktemp("case") / "rows")
        frame_of(spark, columns).selectExpr("monotonically_increasing_id() id", "*").write.parquet(
            rows
        )
        local = tfscore.load(path, signature=signature).predict(spark.read.parquet(rows))
        address = stand_in.serve(f"case{len(found)}", path)
        found.append((address, signature, rows, local.drop(*columns).collect()))
    return found


def assert_as_local(df, expected):
    found = df.orderBy("id").collect()
    for name in expected[0].asDict():
        values, wanted = ([row[name] for row in rows] for rows in (found, expected))
        if np.asarray(wanted).dtype.kind == "f":
            np.testing.assert_allclose(values, wanted, rtol=1e-6, atol=1e-6)
        else:
            assert values == wanted


@pytest.mark.all
def test_every_kind_of_model_from_sql(spark, server, cases):
    for address, signature, rows, expected in cases:
        table = f"TABLE(SELECT * FROM parquet.`{rows}`)"
        query = f"SELECT * FROM tf_predict({table}, '{address}', signature => '{signature}')"
        assert_as_local(spark.sql(query), expected)


@pytest.mark.all
def test_every_kind_of_model_from_the_command_line(spark, server, cases, tmp_path):
    for index, (address, signature, rows, expected) in enumerate(cases):
        commands.cli(
            *("predict", "--model", address, "--signature", signature, "--input", rows),
            *("--output", tmp_path / str(index), "--output-format", "parquet", "--keep", "id"),
        )
        assert_as_local(spark.read.parquet(str(tmp_path / str(index))), expected)


@pytest.mark.all
def test_every_kind_of_model_from_scala_on_two_executors(spark, server, cases, tmp_path):
    program, classes = tmp_path / "program.jar", f"{_jars.spark_home()}/jars/*:{commands.jar()}"
    compiler = ["java", "-XX:TieredStopAtLevel=1", "-cp", classes, "scala.tools.nsc.Main"]
    commands.run(*compiler, "-usejavacp", "-d", program, ROOT / "tests/serving/ScoreServed.scala")
    flags = "--master", commands.TWO_EXECUTORS, "--jars", commands.jar()
    arguments = [(*case[:3], tmp_path / str(index)) for index, case in enumerate(cases)]
    commands.spark_submit(*flags, "--class", "ScoreServed", program, *itertools.chain(*arguments))
    for (*_, output), (*_, expected) in zip(arguments, cases):
        assert_as_local(spark.read.parquet(str(output)), expected)
