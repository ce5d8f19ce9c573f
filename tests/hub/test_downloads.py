"""Which files `hf://` downloads, through the real client from a hub on this machine. No Spark."""

import shutil
import sys

import huggingface_hub
import pytest

import tfscore
from tests.support import ROOT, packages
from tests.support.hub import edit
from tfscore import _cache, _hub

EXTERNAL = ROOT / "tests" / "onnx" / "stored" / "torch_external_data"
SETTINGS = {"config.json", "tokenizer.json", "tokenizer_config.json"}
CLUTTER = [
    *("README.md", "pytorch_model.bin", "tf_model.h5", "modeling.py", "vocab.txt", "data.json"),
    *("onnx/model_int8.onnx", "onnx/config.json", "other.safetensors", "2_Dense/pytorch_model.bin"),
]


def add(folder, *names):
    for name in names:
        (folder / name).parent.mkdir(exist_ok=True)
        (folder / name).write_text(name)
    return folder


def contents(folder):
    return {name: file.read_bytes() for name, file in _cache.files(folder).items()}


@pytest.mark.parametrize("name", ["bert-mean-dense", "sharded", "mpnet-older"])
def test_an_encoder_needs_its_safetensors_and_its_settings(remote, stored, name):
    needed = contents(folder := stored(name))
    commit = remote.push("team/model", add(folder, *CLUTTER, "onnx/model.onnx"))
    found = _hub.download("hf://team/model")
    assert sorted(remote.downloaded) == sorted(needed)
    assert contents(found.folder) == needed
    assert found.uri == f"hf://team/model@{commit}"
    assert found.fallback == f"{found.uri}/onnx/model.onnx"


@pytest.mark.parametrize(
    "settings", [{"model_type": "electra"}, {"auto_map": {"AutoModel": "modeling.Own"}}]
)
def test_any_other_model_needs_its_export_and_the_data_that_this_names(remote, stored, settings):
    folder = add(stored("bert"), *CLUTTER)
    edit(folder / "config.json", **settings)
    remote.push("team/model", folder, "bare")
    shutil.copytree(EXTERNAL, folder / "onnx", dirs_exist_ok=True)
    remote.push("team/model", folder)

    _hub.download("hf://team/model@bare")
    assert set(remote.downloaded) == SETTINGS
    found = _hub.download("hf://team/model")
    assert set(remote.downloaded) == {*SETTINGS, "onnx/model.onnx", "onnx/model.onnx.data"}
    assert set(contents(found.folder)) == {*SETTINGS, "model.onnx", "model.onnx.data"}


def test_a_chosen_export_comes_alone_with_the_settings_nearest_to_it(remote, stored):
    folder = add(stored("bert"), *CLUTTER, "onnx/model.onnx", "small/a.onnx", "small/config.json")
    commit = remote.push("team/model", folder)
    found = _hub.download("hf://team/model/onnx/model_int8.onnx")
    assert set(remote.downloaded) == {*SETTINGS, "onnx/model_int8.onnx"}
    assert found.uri == f"hf://team/model@{commit}/onnx/model_int8.onnx"
    assert contents(found.folder)["model.onnx"] == b"onnx/model_int8.onnx"
    small = contents(_hub.download("hf://team/model@main/small/a.onnx").folder)
    assert (small["model.onnx"], small["config.json"]) == (b"small/a.onnx", b"small/config.json")


def test_a_listed_name_that_leaves_the_folder_is_not_fetched(remote, stored):
    folder = stored("bert")
    (folder / "modules.json").write_text('[{"path": ".."}]')
    remote.push("team/model", folder)
    _, files = remote.repositories["team/model"]["main"]
    files["../modules.json"] = b"[]"
    assert contents(_hub.download("hf://team/model").folder) == contents(folder)
    assert sorted(remote.downloaded) == sorted(contents(folder))


def test_the_vocabulary_comes_where_there_is_no_tokenizer(remote, stored):
    folder = add(stored("bert"), "vocab.txt")
    (folder / "tokenizer.json").unlink()
    remote.push("team/model", folder)
    assert contents(_hub.download("hf://team/model").folder) == contents(folder)


def test_each_kind_of_revision_is_pinned_and_nothing_comes_twice(remote, stored):
    first = remote.push("team/model", stored("bert"))
    remote.push("team/model", stored("bert"), "feature/x")
    remote.push("team/model", stored("bert"), "refs/pr/3")
    second = remote.push("team/model", stored("mpnet"))
    commits = {"": second, "@main/": second, f"@{first}": first}
    for revision, commit in {**commits, "@feature%2Fx": first, "@refs/pr/3": first}.items():
        assert _hub.download(f"hf://team/model{revision}").uri == f"hf://team/model@{commit}"
    assert remote.downloaded.count("model.safetensors") == 2


@pytest.mark.parametrize(
    ("name", "is_told"), [("bert-mean-dense", True), ("electra-exported-sentences", False)]
)
def test_what_was_loaded_once_loads_offline(remote, stored, monkeypatch, tmp_path, name, is_told):
    remote.push("team/model", stored(name))
    remote.push("team/new", stored(name))
    online = _hub.download("hf://team/model")
    huggingface_hub.HfApi().hf_hub_download("team/new", "config.json")
    files = contents(online.folder)
    shutil.rmtree(tmp_path / "cache")
    remote.shutdown()
    remote.server_close()
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_OFFLINE", is_told)

    for uri in "hf://team/model", online.uri:
        assert (found := _hub.download(uri)).uri == online.uri
        assert contents(found.folder) == files
    for uri in "hf://team/new", "hf://team/unseen", "hf://team/model/onnx/other.onnx":
        with pytest.raises(tfscore.TfScoreError, match=f"{uri}.*cache.*HF_HUB_OFFLINE") as caught:
            _hub.download(uri)
        assert caught.value.kind == "io"


def test_caches_on_two_file_systems_get_copies(remote, stored, monkeypatch):
    def refuse(*_paths):
        raise OSError("Invalid cross-device link")

    monkeypatch.setattr("os.link", refuse)
    remote.push("team/model", folder := stored("bert"))
    assert contents(_hub.download("hf://team/model").folder) == contents(folder)


@pytest.mark.parametrize(
    ("uri", "words"),
    [
        ("hf://model", "Write hf://owner/name"),
        ("hf://team/model/model.safetensors", "Write hf://owner/name"),
        ("hf://team/nothing", "no repository.*HF_TOKEN"),
        ("hf://team/gated", "gated.*HF_TOKEN"),
        ("hf://team/model@v9", "no such revision"),
        ("hf://team/model/model.onnx", "no file model.onnx.*onnx/model.onnx"),
        ("hf://team/model/../other/model.onnx", "no file"),
    ],
)
def test_a_wrong_uri_is_a_wrong_call(remote, stored, uri, words):
    remote.push("team/model", stored("electra-exported"))
    with pytest.raises(tfscore.TfScoreError, match=words) as caught:
        _hub.download(uri)
    assert caught.value.kind == "usage"


def test_without_the_client_the_error_says_what_to_install(monkeypatch):
    monkeypatch.setitem(sys.modules, "huggingface_hub", None)
    with pytest.raises(tfscore.TfScoreError, match="pip install huggingface_hub"):
        _hub.download("hf://team/model")


@pytest.mark.all
def test_the_client_of_transformers_5():
    packages.run_tests([__file__], [packages.wheels(*packages.TRANSFORMERS_5)])
