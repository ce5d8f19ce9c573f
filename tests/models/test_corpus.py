"""Other projects' models: each equals TensorFlow's Python API, or is refused with the reason."""

import itertools
import json
import shutil

import numpy as np
import pytest
import tensorflow as tf
from tensorflow.core.protobuf.saved_model_pb2 import SavedModel
from tensorflow.python.saved_model.loader_impl import get_asset_tensors

import tfscore
from tests.support import records
from tests.support.scoring import refused

v1 = tf.compat.v1
pytestmark = pytest.mark.usefixtures("spark", "engine")

SERVING = "tensorflow_serving/tensorflow_serving"
HALF = f"{SERVING}/servables/tensorflow/testdata/saved_model_"
ZOO = "intel-analytics_analytics-zoo/zoo/src/test/resources"
TFX = "tensorflow_tfx/tfx/components/testdata"
TFT = "tensorflow_tfx/tfx/benchmarks/datasets/chicago_taxi/model"
TAXI = f"{TFX}/trainer/current/Format-Serving/export/chicago-taxi/1646034756"
SCORED = None
# TensorFlow has dropped the kernel of this op: the outputs that need it are refused.
DROPPED_OP = "BoostedTreesBucketize"
BUCKETED = {
    f"{end}_{axis}_xf" for end in ("pickup", "dropoff") for axis in ("latitude", "longitude")
}
ROWS = 7

# Each model, and whether every signature of it is scored, or the words that it is refused with.
MODELS = {
    f"{HALF}half_plus_two_cpu/00000123": SCORED,
    f"{HALF}half_plus_two_2_versions/00000123": SCORED,
    f"{HALF}half_plus_two_2_versions/00000124": SCORED,
    f"{HALF}half_plus_two_tf2_cpu/00000123": SCORED,
    f"{HALF}half_plus_two_mlmd/00000123": SCORED,
    f"{HALF}half_plus_two_cpu_with_saved_model_config/00000123": SCORED,
    f"{HALF}half_plus_two_gpu/00000123": SCORED,
    f"{HALF}half_plus_two_mkl/00000123": SCORED,
    f"{HALF}half_plus_three/00000123": SCORED,
    f"{HALF}counter/00000123": ("get_counter", "no row-wise model"),
    f"{SERVING}/batching/testdata/matrix_half_plus_two/1": SCORED,
    f"{SERVING}/session_bundle/testdata/half_plus_two/00000123": SCORED,
    f"{ZOO}/saved-model-resource": SCORED,
    f"{ZOO}/saved-model-signature": SCORED,
    f"{ZOO}/tf/multi_type_inputs_outputs.pb": SCORED,
    f"{ZOO}/tfnet": SCORED,
    f"{ZOO}/tfnet_string": SCORED,
    "intel-analytics_analytics-zoo/pyzoo/test/zoo/resources/tfnet": SCORED,
    TAXI: SCORED,
    f"{TFX}/trainer/current/Format-Serving": (None, "no output that follows from a placeholder"),
    f"{TFX}/trainer/current/Format-TFMA/1646034758": SCORED,
    f"{TFX}/transform/transform_graph/transform_fn": SCORED,
    f"{TFT}/tft_saved_model": SCORED,
    f"{TFT}/tft_tf2_saved_model": SCORED,
}


def test_the_table_names_every_model(corpus):
    graphs = [path for path in corpus.rglob("*") if path.suffix in (".pb", ".meta")]
    graphs = [path for path in graphs if path.stem not in ("fingerprint", "saved_model_config")]
    found = {path if path.parent.name == "tf" else path.parent for path in graphs}
    assert found == {corpus / name for name in MODELS}


@pytest.mark.parametrize("name", MODELS, ids=lambda name: "/".join(name.split("/")[-2:]))
def test_a_model_is_scored_or_refused(corpus, name, tmp_path):
    path = corpus / name
    if MODELS[name] is not SCORED:
        signature, words = MODELS[name]
        with refused(words):
            tfscore.load(path, signature=signature).predict_instances([{"x": 1.0}])
        return
    examples = taxi_records(corpus, "Split-eval")[:ROWS]
    if "tfx" not in name:
        examples = [records.example(x=n / 3, x2=n / 5) for n in range(ROWS)]
    config = v1.ConfigProto(allow_soft_placement=True, graph_options={"place_pruned_graph": True})
    with tf.Graph().as_default(), v1.Session(config=config) as session:
        is_outdated = name.startswith(TFT)
        signatures = restore(session, with_a_stand_in(path, tmp_path) if is_outdated else path)
        assert signatures
        for key, signature in signatures.items():
            model = tfscore.load(path, signature=key)
            check_signature(session, model, signature, examples, BUCKETED if is_outdated else ())


def with_a_stand_in(path, folder):
    """A copy with a cast for the dropped op, so that TensorFlow gives the other outputs."""
    copy = shutil.copytree(path, folder / "model", copy_function=shutil.copyfile)
    saved = SavedModel.FromString((path / "saved_model.pb").read_bytes())
    graph = saved.meta_graphs[0].graph_def
    for node in itertools.chain(graph.node, *(each.node_def for each in graph.library.function)):
        node.input[:] = [name.replace(":buckets:", ":y:") for name in node.input]
        if node.op == DROPPED_OP:
            node.op, node.input[:] = "Cast", node.input[:1]
            del node.attr["num_features"]
            node.attr["SrcT"].type = tf.float32.as_datatype_enum
            node.attr["DstT"].type = tf.int32.as_datatype_enum
    (copy / "saved_model.pb").write_bytes(saved.SerializeToString())
    return copy


def restore(session, path):
    """Loads a model as TensorFlow does; a graph with no signature is given one under None."""
    if (path / "saved_model.pb").exists():
        saved = SavedModel.FromString((path / "saved_model.pb").read_bytes())
        graph = v1.saved_model.load(session, saved.meta_graphs[0].meta_info_def.tags, str(path))
        if "transform" in graph.meta_info_def.tags:  # These leave their tables to the loader.
            session.run(v1.tables_initializer(), get_asset_tensors(str(path), graph))
        return {key: each for key, each in graph.signature_def.items() if each.inputs}
    if (path / "export.meta").exists():
        graph = v1.MetaGraphDef.FromString((path / "export.meta").read_bytes())
        graph.meta_info_def.tensorflow_version = "0.12"  # Python cannot read "0.12.head".
        v1.train.import_meta_graph(graph).restore(session, str(path / "export-00000-of-00001"))
        inputs, outputs = ["tf_example:0"], ["Identity:0"]
    else:
        graph = path if path.is_file() else path / "frozen_inference_graph.pb"
        tf.import_graph_def(v1.GraphDef.FromString(graph.read_bytes()), name="")
        if path.is_file():
            kinds = ["float", "double", "int", "long", "uint8"]
            inputs, outputs = ([f"{kind}_{end}:0" for kind in kinds] for end in ("input", "output"))
        else:
            names = json.loads((path / "graph_meta.json").read_text())
            inputs, outputs = names["input_names"], names["output_names"]
    tensors = [
        {name[:-2]: session.graph.get_tensor_by_name(name) for name in names}
        for names in (inputs, outputs)
    ]
    return {None: v1.saved_model.predict_signature_def(*tensors)}


def check_signature(session, model, signature, examples, refused_keys):
    inputs, outputs = dict(signature.inputs), dict(signature.outputs)
    if "tfma/version" in inputs:  # An evaluation graph, whose metrics are not row-wise.
        inputs = {
            key: info for key, info in inputs.items() if info.name.startswith("input_example")
        }
        outputs = {key: info for key, info in outputs.items() if key.startswith("predictions/")}
    for info in inputs.values():  # One early signature misstates its placeholder's type.
        if info.name:
            info.dtype = session.graph.get_tensor_by_name(info.name).dtype.as_datatype_enum
    rows, feed = make_rows(inputs, examples)

    def score(keys):
        stated = {key: key for key in inputs} if "tfma/version" in signature.inputs else feed
        fetch = {key: key for key in keys}
        return model.predict_instances(rows, feed=stated, fetch=fetch, batch_size=4)

    def reference(key):
        feeds = [one_row(session.graph, inputs, row, feed) for row in rows]
        return [session.run(outputs[key].name, each) for each in feeds]

    expected = {}
    for key, info in outputs.items():
        if [dim.size for dim in info.tensor_shape.dim] == [1, 10, 10, 1]:
            # A convolution of zeros, which does not follow the rows.
            with refused("its first axis is not the batch"):
                score([key])
        elif key in refused_keys:
            with refused(DROPPED_OP):
                score([key])
        else:
            expected[key] = reference(key)
    found = score(expected) if expected else []
    for key, values in expected.items():
        assert_same([row[key] for row in found], values)


def make_rows(inputs, examples):
    """Rows for a signature, and the feeds that they need."""
    random = np.random.default_rng(0)

    def sparse_value(dtype, row):
        values = [f"Cash{'!' * (row % 2)}"] if dtype == tf.string else [row * 3]
        return values if random.random() < 0.8 else []

    if "inputs_50" in inputs:  # TF2 flattened each sparse input into three.
        keys = ["inputs"] + [f"inputs_{n}" for n in range(1, len(inputs))]
        parts = ["indices", "values", "dense_shape"]
        feed = {key: f"{parts[n % 3]}({keys[n // 3 * 3 + 1]})" for n, key in enumerate(keys)}
        dtypes = {key: inputs[key].dtype for key in keys[1::3]}
        return [{k: sparse_value(t, row) for k, t in dtypes.items()} for row in range(ROWS)], feed

    def value(info, row):
        dtype = tf.as_dtype(info.dtype)
        if info.HasField("coo_sparse"):
            return sparse_value(dtype, row)
        if dtype == tf.string:
            return f"{row}.5" if info.name == "Placeholder:0" else examples[row]
        shape = [dim.size for dim in info.tensor_shape.dim[1:]]
        return (
            (random.random(shape) * (1 if dtype.is_floating else 255))
            .astype(dtype.as_numpy_dtype)
            .tolist()
        )

    return [{key: value(info, row) for key, info in inputs.items()} for row in range(ROWS)], {}


def one_row(graph, inputs, row, feed):
    """TensorFlow's feeds for a call of one row."""

    def sparse_parts(values):
        indices = np.array([[0, n] for n in range(len(values))], np.int64).reshape(-1, 2)
        return {"indices": indices, "values": values, "dense_shape": [1, len(values)]}

    feeds = {}
    for key, info in inputs.items():
        if key in feed:
            part, column = feed[key].rstrip(")").split("(")
            feeds[info.name] = sparse_parts(row[column])[part]
        elif info.HasField("coo_sparse"):
            for part, value in sparse_parts(row[key]).items():
                feeds[getattr(info.coo_sparse, f"{part}_tensor_name")] = value
        else:
            # Early signatures declare no shape at all.
            rank = graph.get_tensor_by_name(info.name).shape.rank
            feeds[info.name] = row[key]
            for _ in range(1 if rank is None else rank - np.ndim(row[key])):
                feeds[info.name] = [feeds[info.name]]
    return feeds


def assert_same(found, expected):
    found, expected = np.ravel(found), np.ravel(expected)
    if expected.dtype == object:
        assert found.tolist() == [each.decode() for each in expected]
    elif expected.dtype.kind == "f":
        np.testing.assert_allclose(found, expected, rtol=0, atol=1e-5)
    else:
        assert found.tolist() == expected.tolist()


def taxi_records(corpus, split):
    files = sorted((corpus / TFX / "csv_example_gen" / split).iterdir())
    return [record for file in files for record in records.read_records(file, "GZIP")]


@pytest.fixture(scope="module")
def taxi(corpus, engine):
    """The Estimator, its unlabelled records, and TensorFlow's outputs for them."""
    loaded = tf.saved_model.load(str(corpus / TAXI))
    examples = tf.constant(taxi_records(corpus, "unlabelled"))
    expected = {key: each.numpy() for key, each in loaded.signatures["predict"](examples).items()}
    model = tfscore.load(corpus / TAXI, signature="predict")
    return model, corpus / TFX / "csv_example_gen" / "unlabelled", expected


def test_the_taxi_estimator_scores_its_gzip_records_with_no_feed(tmp_path, taxi):
    model, folder, expected = taxi
    report = model.predict_files(folder, tmp_path / "out", shards=1)
    assert (report.rows, report.null_rows) == (2459, 0)
    rows = [json.loads(line) for line in records.part_lines(tmp_path / "out")]
    assert list(rows[0]) == sorted(expected)
    for key in expected:
        assert_same([row[key] for row in rows], expected[key])


def test_the_taxi_estimator_scores_a_dataframe_through_example(spark, taxi):
    model, folder, expected = taxi
    df = spark.read.format("tfrecord").load(str(folder)).selectExpr("*", "_metadata.file_name")
    columns = ", ".join(df.columns[:-1])
    scored = model.predict(df, feed={"examples": f"example({columns})"}, fetch={"p": "logistic"})
    rows = sorted(scored.select("file_name", "p").collect(), key=lambda row: row.file_name)
    assert_same([row.p for row in rows], expected["logistic"])
    starred = model.predict(df.drop("file_name"), feed={"examples": "example(*)"})
    assert_same(sorted(row.logistic for row in starred.collect()), np.sort(expected["logistic"], 0))
