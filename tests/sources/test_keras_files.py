"""Keras files, against `model.predict`. Each export takes a process, so most are in test-all."""

import importlib
import os
import re
import shutil
import sys
import zipfile

import keras
import numpy as np
import pytest
import tensorflow as tf
import tf_keras

import tfscore
from tests.support import ROOT, advice, commands, lfs, packages, registry
from tests.support.models import mlp_rows, reference
from tests.support.registry import scores
from tfscore import _cache, _conversion, _launcher
from tfscore.ml import TfScoreModel

X = mlp_rows(5)


def close(found, expected):
    np.testing.assert_allclose(found, expected, atol=1e-5)


def own_loss(truth, guess):
    return tf.abs(truth - guess)


def mlp(keras, *more):
    layers = keras.layers
    norm = layers.BatchNormalization(moving_mean_initializer="ones")
    hidden = [layers.Dense(8, "relu"), norm, layers.Dropout(0.5), *more]
    network = keras.Sequential([keras.Input((4,), name="x"), *hidden, layers.Dense(2)])
    network.compile(loss=own_loss, metrics=[lambda truth, guess: truth - guess])
    return network


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    """An HDF5 file of Keras 2, and its results."""
    network, path = mlp(tf_keras), tmp_path_factory.mktemp("keras") / "my model.h5"
    network.save(path)
    return path, network.predict(X, verbose=0)


@pytest.mark.all
def test_a_file_is_exported_once_wherever_it_lies(rows, saved, tmp_path, monkeypatch):
    path, expected = saved
    first = tfscore.load(path)
    monkeypatch.setattr(_conversion, "run_exporter", None)
    (tmp_path / "7").mkdir()
    shutil.copy(path, tmp_path / "7" / "other.hdf5")

    second = tfscore.load(tmp_path)

    close(scores(first, rows), expected)
    close(scores(second, rows), expected)
    checksum = commands.run("sha256sum", path).stdout[:32]
    assert (first.uri, first.version, first.fingerprint) == (str(path), None, checksum)
    assert (second.version, second.fingerprint) == (7, checksum)


@pytest.mark.all
def test_a_file_on_another_file_system_is_read_through_spark(rows, saved, conf, monkeypatch):
    path, expected = saved
    monkeypatch.setattr("tfscore._sources._PIECE_BYTES", 5000)
    conf("fs.viewfs.mounttable.models.link./kept", path.parent.as_uri())
    close(scores(tfscore.load(f"viewfs://models/kept/{path.name}"), rows), expected)


@pytest.mark.all
def test_the_script_exports_from_and_to_another_file_system(saved, conf, tmp_path, monkeypatch):
    path, expected = saved
    conf("fs.viewfs.mounttable.script.link./in", path.parent.as_uri())
    conf("fs.viewfs.mounttable.script.link./out", tmp_path.as_uri())
    places = f"viewfs://script/in/{path.name}", "--output", "viewfs://script/out/new/1"
    monkeypatch.setattr(sys, "argv", ["tfscore", "export", *places])

    _launcher.main()

    close(next(iter(reference(tmp_path / "new" / "1", x=X).values())), expected)


def test_a_saved_stage_holds_the_export_and_names_the_file(rows, saved, tmp_path):
    path, expected = shutil.copy(saved[0], tmp_path / "model.h5"), saved[1]
    fingerprint = tfscore.load(path).fingerprint
    TfScoreModel(modelPath=path).save(str(tmp_path / "stage"))
    path.unlink()

    stage = TfScoreModel.load(str(tmp_path / "stage"))

    close([row[-1] for row in stage.transform(rows).orderBy("id").collect()], expected)
    stamped = stage.transform(rows, {stage.fetch: {"digest": "_model_fingerprint"}})
    assert stamped.first().digest == fingerprint


def test_overwriting_spares_the_folder_of_the_file(rows, saved):
    path, _ = saved
    with pytest.raises(tfscore.TfScoreError, match="contains the job's model"):
        tfscore.load(path).write(rows, path.parent, mode="overwrite")


@pytest.mark.parametrize("name", ["model.keras", "model.h5"])
@pytest.mark.parametrize("keras", [keras, tf_keras], ids=["keras", "tf_keras"])
def test_python_code_in_a_file_is_refused(spark, keras, name, tmp_path):
    mlp(keras, keras.layers.Lambda(lambda x: x * 2)).save(str(tmp_path / name))
    with pytest.raises(tfscore.TfScoreError, match=rf"{name}.*safe mode.*from_keras"):
        tfscore.load(tmp_path / name)


def test_what_is_no_whole_model_is_refused_with_the_cure(spark, saved, tmp_path):
    mlp(keras).save_weights(tmp_path / "only.weights.h5")
    (tmp_path / "cut.h5").write_bytes(saved[0].read_bytes()[:3000])
    (tmp_path / "pointer.keras").write_text("version https://git-lfs.github.com/spec/v1\n")
    zipfile.ZipFile(tmp_path / "empty.keras", "w").close()
    cures = {"only.weights.h5": "model.save", "": "several Keras files; name one"}
    cures |= dict.fromkeys(["cut.h5", "pointer.keras", "empty.keras"], "damaged")
    for name, cure in cures.items():
        with pytest.raises(tfscore.TfScoreError, match=cure):
            tfscore.load(tmp_path / name)


def test_the_cache_drops_damaged_and_long_unused_entries_and_nothing_else(tmp_path, monkeypatch):
    monkeypatch.setenv("TFSCORE_CACHE_DIR", str(tmp_path))
    old, used, new = (f"export-{digit * 32}" for digit in "012")

    def keep(key):
        with _cache.draft() as folder:
            (folder / "weights").write_text(key)
            return _cache.keep(folder, key)

    keep(old), keep(used), (tmp_path / "export-mine").mkdir()
    for name in old, used, "export-mine":
        os.utime(tmp_path / name, (0, 0))
    assert _cache.find(used)
    (keep(new) / "weights").unlink()

    assert _cache.find(new) is None
    assert (keep(new) / "weights").read_text() == new
    assert {path.name for path in tmp_path.iterdir()} == {used, new, "export-mine"}


@pytest.mark.all
@pytest.mark.parametrize(
    ("package", "name"),
    [("keras", "model.keras"), ("keras", "MODEL.H5"), ("keras", ""), ("tf_keras", "model.keras")],
)
def test_each_way_of_saving_equals_predict(rows, package, name, tmp_path):
    network = mlp(importlib.import_module(package))
    network.save(str(tmp_path / name.lower()), **({} if name else {"zipped": False}))
    if name:
        (tmp_path / name.lower()).rename(tmp_path / name)
    close(scores(tfscore.load(tmp_path / name), rows), network.predict(X, verbose=0))


@pytest.mark.all
@pytest.mark.parametrize("keras", [keras, tf_keras], ids=["keras", "tf_keras"])
def test_lookups_and_text_equal_predict(spark, keras, tmp_path):
    texts, layers = ["a good film", "not good", "", "a film about a film"], keras.layers
    words = layers.TextVectorization(output_sequence_length=6)
    words.adapt(texts[:2])
    reader = [layers.Embedding(9, 4, mask_zero=True), layers.Bidirectional(layers.LSTM(3))]
    network = keras.Sequential([keras.Input((1,), dtype="string"), words, *reader])
    expected = network.predict(tf.constant(texts)[:, None], verbose=0)
    network.save(str(tmp_path / "text.keras"))
    churn = registry.churn(keras)
    churn.save(str(tmp_path / "churn.keras"))

    found = tfscore.load(tmp_path / "text.keras").predict_instances(texts)

    close([next(iter(row.values())) for row in found], expected)
    found = scores(tfscore.load(tmp_path / "churn.keras"), registry.users(spark))
    close(found, registry.churn_scores(churn))


@pytest.mark.all
def test_a_dict_of_unnamed_inputs_is_fed_by_its_keys_with_augmentation_off(spark, tmp_path):
    inputs = {"Photo": keras.Input((4, 4, 1)), "a bias": keras.Input((16,))}
    turned = keras.layers.Flatten()(keras.layers.RandomRotation(0.4)(inputs["Photo"]))
    network = keras.Model(inputs, {"sum": turned + inputs["a bias"]})
    network.save(tmp_path / "model.keras")
    batch = {"Photo": mlp_rows(3, 16).reshape(3, 4, 4, 1), "a bias": mlp_rows(3, 16, seed=2)}

    instances = [dict(zip(["Photo", "a_bias"], row)) for row in zip(*batch.values())]
    found = tfscore.load(tmp_path / "model.keras").predict_instances(instances)

    close([row["sum"] for row in found], network.predict(batch, verbose=0)["sum"])


@pytest.mark.all
def test_a_layer_of_the_users_own_is_named_with_the_cure(spark, tmp_path):
    class Twice(keras.layers.Layer):
        def call(self, x):
            return 2 * x

    mlp(keras, Twice()).save(tmp_path / "model.keras")
    with pytest.raises(tfscore.TfScoreError, match=r"'Twice'.*from_keras") as caught:
        tfscore.load(tmp_path / "model.keras")
    assert len(str(caught.value)) < 900


@pytest.mark.all
def test_a_job_resumes_with_another_export_and_the_caller_imports_no_tensorflow(rows, tmp_path):
    registry.churn(keras).save(tmp_path / "churn.keras")
    registry.users(rows.sparkSession).write.parquet(str(tmp_path / "in"))
    program = """
        import json, sys, tfscore
        model = tfscore.load("churn.keras")
        report = model.predict_files("in", "out", mode="resume", shards=2)
        print(json.dumps([report.resumed_parts, sorted({"tensorflow", "keras"} & {*sys.modules})]))
    """
    for cache, resumed in ("first", 0), ("second", 2):
        env = {"TFSCORE_CACHE_DIR": tmp_path / cache}
        assert commands.python(program, env=env, cwd=tmp_path) == [resumed, []]


@pytest.mark.all
def test_a_file_of_keras_2_is_refused_until_tf_keras_is_installed(
    rows, saved, tmp_path, monkeypatch
):
    path, expected = saved
    monkeypatch.setenv("TFSCORE_CACHE_DIR", str(tmp_path / "cache"))
    (tmp_path / "sitecustomize.py").write_text("import sys\nsys.modules['tf_keras'] = None\n")
    with monkeypatch.context() as without:
        without.syspath_prepend(tmp_path)
        with pytest.raises(tfscore.TfScoreError, match=r"my model\.h5.*Keras 2") as caught:
            tfscore.load(path)

    _, *wanted = advice.arguments(caught, "pip install")
    wanted.remove("--no-deps")
    monkeypatch.syspath_prepend(packages.wheels(*wanted))

    close(scores(tfscore.load(path), rows), expected)


@pytest.mark.all
@pytest.mark.parametrize(
    ("stand_in", "words"),
    [
        ("sys.modules['tensorflow'] = None", "takes TensorFlow"),
        ("import keras\nkeras.__version__ = '2.15.0'", "has only Keras 2"),
    ],
    ids=["no TensorFlow", "Keras 2"],
)
def test_a_python_that_cannot_export_a_file_is_told_to_use_another(
    rows, script, tmp_path, monkeypatch, stand_in, words
):
    network, path = mlp(keras), tmp_path / "model.keras"
    network.save(path)
    (tmp_path / "sitecustomize.py").write_text(f"import sys\n{stand_in}\n")
    with monkeypatch.context() as here:
        here.syspath_prepend(tmp_path)
        with pytest.raises(tfscore.TfScoreError, match=words) as caught:
            tfscore.load(path)

    script(*advice.arguments(caught, "tfscore export", SOURCE=path, DIR=tmp_path / "export"))

    close(scores(tfscore.load(tmp_path / "export"), rows), network.predict(X, verbose=0))


@pytest.mark.all
def test_a_file_of_weights_is_told_to_save_the_model(rows, tmp_path, monkeypatch):
    network = mlp(keras)
    monkeypatch.chdir(tmp_path)
    network.save_weights("only.weights.h5")
    with pytest.raises(tfscore.TfScoreError, match="no layers") as caught:
        tfscore.load(tmp_path / "only.weights.h5")
    exec(advice.command(caught, "model.save"), {"model": network})
    close(scores(tfscore.load(tmp_path / "model.keras"), rows), network.predict(X, verbose=0))


@pytest.mark.all
def test_a_clone_without_its_file_is_told_to_pull_it(rows, saved, tmp_path):
    path, expected = saved
    clone, env = lfs.clone_without_lfs(shutil.copytree(path.parent, tmp_path / "origin"), "*.h5")
    with pytest.raises(tfscore.TfScoreError, match="damaged") as caught:
        tfscore.load(clone / path.name)
    advice.shell(advice.command(caught, "git lfs"), cwd=clone, env=env)
    close(scores(tfscore.load(clone / path.name), rows), expected)


def test_a_change_in_any_code_of_the_exporter_makes_new_exports():
    def imported(name):
        code = (ROOT / "python" / "tfscore" / f"{name}.py").read_text()
        lines = re.findall(r"from tfscore(?: import (.*)|\.(\w+))", code)
        found = {each for line in lines for each in re.findall(r"\w+", " ".join(line))}
        return {name}.union(*map(imported, found))

    assert {f"{name}.py" for name in imported("_exporter") - {"_errors"}} == set(_conversion._CODE)
