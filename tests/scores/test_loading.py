"""Models that need more than their signature to be loaded or bound."""

import numpy as np
import pytest
import tensorflow as tf
from tensorflow.core.protobuf.saved_model_pb2 import SavedModel

import tfscore
from tests.support import advice
from tests.support.models import export, export_mlp, mlp_rows, reference
from tests.support.scoring import Reason, column, frame, model_of, outcomes, refused

v1 = tf.compat.v1
pytestmark = pytest.mark.usefixtures("spark")


@pytest.mark.parametrize("use_resource", [False, True])
def test_a_hub_module_has_its_variables_restored_without_a_saver(tmp_path, use_resource):
    with tf.Graph().as_default(), v1.Session() as session:
        x, parts = v1.placeholder(tf.int64, [None], "x"), v1.fixed_size_partitioner(2)
        table = v1.get_variable("table", [5, 3], partitioner=parts, use_resource=use_resource)
        y = tf.gather(table, x) * v1.get_variable("scale", [], use_resource=use_resource)
        graphs = [v1.train.export_meta_graph(), v1.train.export_meta_graph()]
        graphs[0].meta_info_def.tags.append("train")
        for key in "default", "features":
            signature = v1.saved_model.predict_signature_def({"x": x}, {"y": y})
            graphs[1].signature_def[key].CopyFrom(signature)
        session.run(v1.global_variables_initializer())
        prefix = str(tmp_path / "variables" / "variables")
        v1.train.Saver().save(session, prefix, write_meta_graph=False, write_state=False)
        expected = session.run(y, {x: [4, 0, 2]})
    (tmp_path / "saved_model.pb").write_bytes(SavedModel(meta_graphs=graphs).SerializeToString())
    found = tfscore.load(tmp_path).predict_instances([4, 0, 2])
    np.testing.assert_allclose([row["y"] for row in found], expected, rtol=1e-6)


def test_a_missing_asset_is_named(tmp_path):
    (tmp_path / "words.txt").write_text("a\nb\n")
    words = tf.lookup.TextFileInitializer(str(tmp_path / "words.txt"), tf.string, -2, tf.int64, -1)
    table, spec = tf.lookup.StaticHashTable(words, -1), tf.TensorSpec([None], tf.string)
    path = export(tmp_path / "model", lambda x: {"y": table[x]}, [table], x=spec)
    (path / "assets" / "words.txt").unlink()
    with refused("lacks its file assets/words.txt"):
        tfscore.load(path)


def test_a_keras_3_model_that_lost_its_variables_is_told_to_export(tmp_path):
    import keras

    layers, x = keras.layers, mlp_rows(3)
    network = keras.Sequential([keras.Input((4,)), layers.Dense(2)])
    tf.saved_model.save(network, str(tmp_path / "saved"))
    with refused("variables that were not saved") as caught:
        tfscore.load(tmp_path / "saved").predict_instances(x.tolist())

    exec(advice.command(caught, "model.export"), {"model": network, "folder": tmp_path / "export"})

    found = tfscore.load(tmp_path / "export").predict_instances(x.tolist())
    np.testing.assert_allclose([row["output_0"] for row in found], network(x), atol=1e-6)


def test_one_tower_is_scored_without_the_others_input(spark, tmp_path):
    import keras

    layers = keras.layers
    user, item = keras.Input((), dtype="string", name="user"), keras.Input((3,), name="item")
    ids = layers.StringLookup(vocabulary=["ann", "bo"])(user)
    towers = {"u": layers.Embedding(3, 4)(ids), "i": layers.Dense(4)(item)}
    network = keras.Model({"user": user, "item": item}, towers)
    network.export(str(tmp_path / "model"), verbose=False)
    names, items = ["bo", "cy", "ann"], mlp_rows(3, 3)
    expected = reference(tmp_path / "model", user=names, item=items)
    model = tfscore.load(tmp_path / "model")
    users = frame(spark, "user string", names)
    np.testing.assert_allclose(column(model.predict(users, fetch={"y": "u"})), expected["u"])
    found = model.predict(frame(spark, "item array<float>", items.tolist()), fetch={"y": "i"})
    np.testing.assert_allclose(column(found), expected["i"], atol=1e-6)
    with refused("Nothing feeds the input 'item'"):
        model.predict(users, fetch={"y": "i"})


def test_columns_bind_whatever_their_case_unless_that_is_ambiguous(spark, tmp_path):
    spec = tf.TensorSpec([None])
    model = model_of(tmp_path, lambda age, fare: {"y": age - fare}, age=spec, fare=spec)
    assert column(model.predict(frame(spark, "AGE float, Fare float", [3.0], [1.0]))) == [2.0]
    with refused("2 columns are named 'age'"):
        model.predict(spark.range(1).selectExpr("1f AGE", "2f Age", "3f fare"))


def test_a_row_whose_file_is_missing_is_a_bad_row(spark, tmp_path):
    def size(x):
        return {"y": tf.strings.length(tf.map_fn(tf.io.read_file, x))}

    (tmp_path / "there").write_text("abc")
    paths = [str(tmp_path / name) for name in ("there", "absent", "", "there")]
    model = model_of(tmp_path, size, x=tf.TensorSpec([None], tf.string))
    expected = [3, Reason("No such file"), Reason("directory"), 3]
    assert outcomes(model, frame(spark, "x string", paths)) == expected


def test_a_path_that_looks_like_a_pattern_holds_a_model(tmp_path):
    x, path = mlp_rows(3), export_mlp(tmp_path / "plain")
    expected = reference(path, x=x)["y"]
    found = tfscore.load(path.rename(tmp_path / "run[1]")).predict_instances(x.tolist())
    np.testing.assert_allclose([row["y"] for row in found], expected, atol=1e-6)
