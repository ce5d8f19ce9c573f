"""Every kind of model, exported here and scored on Spark, against TensorFlow's own results."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
import tensorflow as tf
from google.protobuf import text_format
from tensorflow.core.protobuf.saved_model_pb2 import SavedModel

import tfscore
from tests.support import commands, records
from tests.support.models import export, export_mlp, mlp_rows, reference
from tests.support.scoring import column, frame, job_fails, model_of, refused

v1 = tf.compat.v1
pytestmark = pytest.mark.usefixtures("spark", "engine")
X = mlp_rows(50)


def assert_scores(spark, model, expected, **options):
    scored = model.predict(frame(spark, "x array<float>", X.tolist()), batch_size=5, **options)
    np.testing.assert_allclose(column(scored, scored.columns[-1]), expected, rtol=0, atol=1e-5)


@pytest.fixture(scope="module")
def tf1(tmp_path_factory):
    """One TF1 network, pinned to a GPU of a cluster, in every format; and its layers' values."""
    folder, random = tmp_path_factory.mktemp("tf1"), np.random.default_rng(0)
    config = v1.ConfigProto(allow_soft_placement=True)
    with tf.Graph().as_default() as graph, v1.Session(config=config) as session:
        x = v1.placeholder(tf.float32, [None, 4], "x")
        with tf.device("/device:GPU:3"):
            weights = [
                v1.Variable(random.normal(size=s), dtype=tf.float32) for s in [(4, 3), (3, 2)]
            ]
            hidden = tf.nn.relu(x @ weights[0], "dense_1/Relu")
            y = tf.nn.softmax(hidden @ weights[1], name="dense_2/Softmax")
        session.run(v1.global_variables_initializer())
        v1.train.Saver().save(session, str(folder / "checkpoint" / "model"), global_step=5)
        builder = v1.saved_model.Builder(str(folder / "tagged"))
        signatures = {"only": v1.saved_model.predict_signature_def({"features": x}, {"y": y})}
        builder.add_meta_graph_and_variables(session, ["batch", "cpu"], signatures)
        builder.save()
        frozen = v1.graph_util.convert_variables_to_constants(
            session, graph.as_graph_def(), [y.op.name]
        )
        values = session.run([hidden, y], {x: X})
    (folder / "frozen.pb").write_bytes(frozen.SerializeToString())
    (folder / "zoo").mkdir()
    shutil.copy(folder / "frozen.pb", folder / "zoo" / "frozen_inference_graph.pb")
    names = {"input_names": [x.name], "output_names": [y.name]}
    (folder / "zoo" / "graph_meta.json").write_text(json.dumps(names))
    binary = shutil.copytree(folder / "tagged", folder / "text") / "saved_model.pb"
    text = text_format.MessageToString(SavedModel.FromString(binary.read_bytes()))
    binary.rename(binary.with_suffix(".pbtxt")).write_text(text)
    return folder, *values


@pytest.mark.parametrize(
    "name", ["tagged", "text", "frozen.pb", "zoo", "checkpoint", "checkpoint/model-5"]
)
def test_each_tf1_format_is_scored_with_no_options(spark, tf1, name):
    folder, _, y = tf1
    assert_scores(spark, tfscore.load(folder / name), y)


def test_graph_tensors_bypass_the_signature(spark, tf1):
    folder, hidden, y = tf1
    model = tfscore.load(folder / "tagged", tags=["cpu", "batch"])
    assert_scores(spark, model, hidden, feed={"x:0": "x"}, fetch={"inner": "dense_1/Relu:0"})
    rows = [{"h": row} for row in hidden.tolist()]
    options = {"feed": {"dense_1/Relu": "h"}, "fetch": {"best": "argmax(dense_2/Softmax:0)"}}
    assert [row["best"] for row in model.predict_instances(rows, **options)] == y.argmax(1).tolist()


def test_an_unknown_model_signature_or_tag_set_is_refused_with_the_choices(tmp_path, tf1):
    with refused("absent"):
        tfscore.load(tmp_path / "absent")
    with refused("'serving'", "only"):
        tfscore.load(tf1[0] / "tagged", signature="serving")
    with refused("serve", "batch"):
        tfscore.load(tf1[0] / "tagged", tags=["serve"])


@pytest.mark.parametrize("package", ["tf_keras", "keras"])
def test_keras_2_and_3_are_scored_frozen_or_not(spark, tmp_path, package):
    keras = __import__(package)
    norm = keras.layers.BatchNormalization(moving_mean_initializer="ones")
    network = keras.Sequential(
        [keras.Input([4]), keras.layers.Dense(8), norm, keras.layers.Dense(2)]
    )
    (network.export if package == "keras" else network.save)(str(tmp_path / "model"))
    for engine in "auto", "tensorflow":
        model = tfscore.load(tmp_path / "model", engine=engine)
        assert_scores(spark, model, network(X))


def test_the_version_is_chosen_once_when_the_model_is_loaded(spark, tmp_path):
    expected = {n: reference(export_mlp(tmp_path / str(n), seed=n), x=X)["y"] for n in (9, 10)}
    highest = tfscore.load(tmp_path)
    export_mlp(tmp_path / "11", seed=11)
    assert_scores(spark, highest, expected[10])
    assert_scores(spark, tfscore.load(tmp_path, version=9), expected[9])


def test_a_model_overwritten_in_place_is_never_served_stale(spark, tmp_path):
    for seed in 21, 22:
        path = export_mlp(tmp_path / "model", seed=seed)
        assert_scores(spark, tfscore.load(path), reference(path, x=X)["y"])
    scored = tfscore.load(export_mlp(path, seed=23)).predict(
        frame(spark, "x array<float>", X.tolist())
    )
    export_mlp(path, seed=24)
    with job_fails("changed"):
        scored.collect()


def test_a_vocabulary_is_found_after_the_model_has_moved(spark, tmp_path):
    (tmp_path / "words.txt").write_text("cat\ndog\n")
    index = tf.lookup.TextFileIndex
    reader = tf.lookup.TextFileInitializer(
        str(tmp_path / "words.txt"), tf.string, index.WHOLE_LINE, tf.int64, index.LINE_NUMBER
    )
    table = tf.lookup.StaticHashTable(reader, -1)
    export(tmp_path / "a", lambda x: {"y": table[x]}, [table], x=tf.TensorSpec([None], tf.string))
    (tmp_path / "words.txt").unlink()
    model = tfscore.load((tmp_path / "a").rename(tmp_path / "b"))
    assert column(model.predict(frame(spark, "x string", ["dog", "cow", "cat"]))) == [1, -1, 0]


@pytest.mark.all
def test_the_ops_of_tensorflow_text_are_found_unasked_and_others_are_shipped(spark, tmp_path):
    import tensorflow_text

    def tokens(x):
        return {"y": tensorflow_text.WhitespaceTokenizer().tokenize(x)}

    spec = tf.TensorSpec([None], tf.string)
    scored = model_of(tmp_path, tokens, x=spec).predict(frame(spark, "x string", ["a b", "", "c"]))
    assert column(scored) == [["a", "b"], [], ["c"]]

    path = export(tmp_path / "fold", lambda x: {"y": tensorflow_text.case_fold_utf8(x)}, x=spec)
    ops = Path(tensorflow_text.__file__).parent / "python" / "ops"
    (tmp_path / "lines.txt").write_text("ABC\n")
    result = commands.cli(
        *(
            "predict",
            "--model",
            path,
            "--input",
            tmp_path / "lines.txt",
            "--output",
            tmp_path / "out",
        ),
        *("--op-libraries", ops / "_normalize_ops.so", "--master", "local-cluster[1,1,1024]"),
    )
    assert records.part_lines(tmp_path / "out") == ['{"y":"abc"}'], result.stderr


def test_a_missing_op_is_named_with_the_version_of_tensorflow(tmp_path, tf1):
    graph = v1.GraphDef.FromString((tf1[0] / "frozen.pb").read_bytes())
    next(node for node in graph.node if node.op == "Relu").op = "HomeMadeOp"
    (tmp_path / "custom.pb").write_bytes(graph.SerializeToString())
    with refused("HomeMadeOp") as refusal:
        tfscore.load(tmp_path / "custom.pb").predict_instances(X.tolist())
    assert tf.__version__ in str(refusal.value)
