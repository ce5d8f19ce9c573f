"""`hf://` in `load`, the ML stage and the commands, and folders in the client's own cache."""

import json
import shutil
import sys
from functools import partial

import huggingface_hub
import pytest

import tfscore
from tests.support import ROOT, advice, commands
from tests.support.hub import TEXTS, TOKENIZE, assert_equal, edit, expected
from tests.support.scoring import frame, refused
from tfscore.ml import TfScoreModel

URI, VECTORS = "hf://team/model", "bert-mean-dense"


@pytest.fixture
def texts(spark):
    return frame(spark, "text string", TEXTS)


@pytest.fixture
def unsupported(stored):
    """It says that it is BERT with a setting that tfscore lacks, and it has an export."""
    folder = stored("electra-exported-sentences")
    edit(folder / "config.json", model_type="bert", position_embedding_type="relative_key")
    return folder


def test_a_model_shows_its_commit_and_keeps_it_when_the_branch_moves(remote, stored, texts):
    commit = remote.push("team/model", stored(VECTORS))
    model = tfscore.load(URI)
    stage = TfScoreModel(modelPath=URI, feed=TOKENIZE)
    stage.transform(texts)
    remote.push("team/model", stored("mpnet-older"))

    assert model.uri == f"{URI}@{commit}"
    assert model.fingerprint == tfscore.load(stored(VECTORS)).fingerprint
    assert_equal(model.predict(texts, feed=TOKENIZE).collect(), expected(VECTORS))
    assert_equal(stage.transform(texts).collect(), expected(VECTORS))
    stage.setParams(fetch={"uri": "_model_uri"})
    assert {row.uri for row in stage.transform(texts).collect()} == {model.uri}
    moved = tfscore.load(URI).predict(texts, feed=TOKENIZE)
    assert_equal(moved.collect(), expected("mpnet-older"))


def test_weights_that_are_refused_give_way_to_the_export(remote, unsupported, texts):
    commit = remote.push("team/model", unsupported)
    model, results = tfscore.load(URI), expected(unsupported.name)
    assert model.uri == f"{URI}@{commit}/onnx/model.onnx"
    assert_equal(model.predict(texts, feed=TOKENIZE).collect(), results)
    assert_equal(TfScoreModel(modelPath=URI, feed=TOKENIZE).transform(texts).collect(), results)


def test_a_wrong_option_downloads_no_export(remote, stored, script):
    (folder := stored("bert")).joinpath("model.onnx").write_text("large")
    remote.push("team/model", folder)
    with refused("no version 2"):
        tfscore.load(URI, version=2)
    with refused("no version 2"):
        script("inspect", URI, "--model-version", 2)
    assert "model.onnx" not in remote.downloaded


def test_a_repository_with_nothing_usable_is_refused_by_name(remote, stored, spark):
    remote.push("team/other", stored("electra"))
    (folder := stored("bert")).joinpath("model.safetensors").rename(folder / "pytorch_model.bin")
    remote.push("team/pickled", folder)
    with refused("hf://team/other@", "electra"):
        tfscore.load("hf://team/other")
    with refused("hf://team/pickled@", "pickle"):
        tfscore.load("hf://team/pickled")
    assert all(name.endswith(".json") for name in remote.downloaded)


def test_sql_is_told_to_export(remote, stored, script, texts, tmp_path):
    remote.push("team/model", stored(VECTORS))
    texts.createOrReplaceTempView("hub_texts")
    query = "SELECT * FROM tf_predict(TABLE(hub_texts), '{}', feed => map('input_ids', '{}'))"
    with refused(URI, kind=Exception) as caught:
        texts.sparkSession.sql(query.format(URI, "tokenize(text)"))

    script(*advice.arguments(caught, "tfscore export", DIR=tmp_path / "export"))

    scored = texts.sparkSession.sql(query.format(tmp_path / "export", "tokenize(text)"))
    assert_equal(scored.collect(), expected(VECTORS))


@pytest.mark.parametrize("lack", ["the client", "the Hub"])
def test_a_machine_that_cannot_download_is_told_to_export_on_another(
    remote, stored, script, texts, tmp_path, monkeypatch, lack
):
    remote.push("team/model", stored(VECTORS))
    with monkeypatch.context() as here:
        if lack == "the client":
            here.setitem(sys.modules, "huggingface_hub", None)
        else:
            closed = f"http://127.0.0.1:{commands.free_port()}"
            here.setattr(huggingface_hub, "HfApi", partial(huggingface_hub.HfApi, endpoint=closed))
        with refused(URI) as caught:
            tfscore.load(URI)

    script(*advice.arguments(caught, "tfscore export", DIR=tmp_path / "export"))

    scored = tfscore.load(tmp_path / "export").predict(texts, feed=TOKENIZE)
    assert_equal(scored.collect(), expected(VECTORS))


@pytest.mark.all
@pytest.mark.parametrize("name", ["team/gated", "team/private"])
def test_logging_in_opens_a_repository(remote, stored, texts, tmp_path, name):
    remote.push(name, stored(VECTORS))
    remote.token = "hf_made_up"
    env = dict.fromkeys(["HF_TOKEN", "HF_TOKEN_PATH", "HF_HUB_DISABLE_IMPLICIT_TOKEN"])
    env["HF_HOME"] = tmp_path / "home"
    export = "export", f"hf://{name}", "--output", tmp_path / "export"
    message = commands.cli(*export, env=env, status=2).stderr

    # It asks for the token, and whether Git should have it too.
    typed = f"printf '%s\\n' {remote.token} n"
    advice.shell(f"{typed} | {advice.command(message, 'hf auth')}", env=env)

    commands.cli(*export, env=env)
    scored = tfscore.load(tmp_path / "export").predict(texts, feed=TOKENIZE)
    assert_equal(scored.collect(), expected(VECTORS))


@pytest.mark.parametrize("is_supported", [True, False])
def test_the_commands_score_and_export(
    remote, stored, unsupported, script, texts, tmp_path, is_supported
):
    folder = stored(VECTORS) if is_supported else unsupported
    commit, spark = remote.push("team/model", folder), texts.sparkSession
    (tmp_path / "in.json").write_text("\n".join(json.dumps({"text": text}) for text in TEXTS))
    script(
        *("predict", f"--model={URI}", "--input", tmp_path / "in.json", "--shards", 1),
        *("--output", tmp_path / "out", "--output-format", "parquet"),
        *("--feed", "input_ids=tokenize(text)"),
        *("--fetch", "sentence_embedding=sentence_embedding", "--fetch", "uri=_model_uri"),
    )
    script("export", URI, "--output", tmp_path / "export")
    shutil.rmtree(tmp_path / "cache")

    rows = spark.read.parquet(str(tmp_path / "out")).collect()
    assert_equal(rows, expected(folder.name))
    assert rows[0].uri == f"{URI}@{commit}" + ("" if is_supported else "/onnx/model.onnx")
    scored = tfscore.load(tmp_path / "export").predict(texts, feed=TOKENIZE)
    assert_equal(scored.collect(), expected(folder.name))


def test_a_snapshot_of_links_in_the_clients_cache_loads(remote, stored, texts):
    remote.push("team/model", stored(VECTORS))
    model = tfscore.load(huggingface_hub.HfApi().snapshot_download("team/model"))
    assert_equal(model.predict(texts, feed=TOKENIZE).collect(), expected(VECTORS))


def test_external_data_loads_by_its_uri_and_through_the_caches_links(remote, spark, tmp_path):
    source = ROOT / "tests" / "onnx" / "stored" / "torch_external_data"
    case = json.loads((source / "expected.json").read_text())
    remote.push("team/model", shutil.copytree(source, tmp_path / "repository" / "onnx").parent)
    snapshot = huggingface_hub.HfApi().snapshot_download("team/model")
    for path in URI, f"{URI}/onnx/model.onnx", f"{snapshot}/onnx/model.onnx":
        rows = tfscore.load(path).predict_instances(case["inputs"]["pixels"])
        assert_equal(rows, case["results"])


@pytest.mark.all
def test_the_script_with_no_spark_yet_falls_back_only_for_the_weights(remote, stored, unsupported):
    (folder := stored("bert")).joinpath("model.onnx").write_text("large")
    remote.push("team/supported", folder)
    wrong = commands.cli("inspect", "hf://team/supported", "--model-version", 2, status=2)
    assert "no version 2" in wrong.stderr
    assert "model.onnx" not in remote.downloaded

    remote.push("team/model", unsupported)
    assert "sentence_embedding" in commands.cli("inspect", URI).stdout
    assert "onnx/model.onnx" in remote.downloaded


@pytest.mark.all
def test_a_connect_client_sends_the_server_its_download(remote, stored, tmp_path):
    from tests.python.test_connect import client_of, serve

    commit = remote.push("team/model", stored(VECTORS))
    with serve(tmp_path) as url, client_of(url) as client:
        model = tfscore.load(URI, spark=client)
        shutil.rmtree(tmp_path / "cache")
        rows = model.predict(frame(client, "text string", TEXTS), feed=TOKENIZE).collect()
    assert model.uri == f"{URI}@{commit}"
    assert_equal(rows, expected(VECTORS))
