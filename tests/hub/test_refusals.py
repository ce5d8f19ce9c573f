"""Folders that are damaged, or that would take a guess to run."""

import json
import struct
import sys

import pytest
from safetensors.numpy import load_file, save_file

import tfscore
from tests.support import advice, commands, lfs, packages
from tests.support.hub import TEXTS, TOKENIZE, assert_equal, edit, expected
from tests.support.scoring import frame, job_fails, refused

pytestmark = pytest.mark.usefixtures("spark")

BIAS = "encoder.layer.1.output.dense.bias"


def with_header(change):
    """Damages a safetensors file by changing the entry of one tensor."""

    def damage(data):
        end = 8 + struct.unpack("<Q", data[:8])[0]
        header = json.loads(data[8:end])
        header[BIAS] |= change
        text = json.dumps(header).encode()
        return struct.pack("<Q", len(text)) + text + data[end:]

    return damage


DAMAGE = {
    "empty": lambda data: b"",
    "cut in its header": lambda data: data[:100],
    "cut in its data": lambda data: data[:-4],
    "a huge header": lambda data: struct.pack("<Q", 2**62) + data[8:],
    "a header that is not JSON": lambda data: data[:8] + b"?" + data[9:],
    "a pointer of Git LFS": lambda data: b"version https://git-lfs.github.com/spec/v1\n",
    "offsets beyond its end": with_header({"data_offsets": [2**40, 2**40 + 64]}),
    "a shape that overflows": with_header({"shape": [2**40, 2**40]}),
    "an unknown type": with_header({"dtype": "F3"}),
}


@pytest.mark.parametrize("damage", DAMAGE)
def test_damaged_weights_are_refused_by_name(stored, damage):
    file = stored("bert") / "model.safetensors"
    file.write_bytes(DAMAGE[damage](file.read_bytes()))
    with refused("model.safetensors"):
        tfscore.load(file.parent)


@pytest.mark.all
def test_a_clone_without_its_weights_is_told_to_pull_them(spark, stored):
    clone, env = lfs.clone_without_lfs(stored("bert"), "*.safetensors")
    with refused("model.safetensors") as caught:
        tfscore.load(clone)
    advice.shell(advice.command(caught, "git lfs"), cwd=clone, env=env)
    scored = tfscore.load(clone).predict(frame(spark, "text string", TEXTS), feed=TOKENIZE)
    assert_equal(scored.collect(), expected("bert"))


def test_weights_that_are_cut_after_loading_fail_the_job_and_not_the_executor(spark, stored):
    folder, df = stored("xlm_roberta"), frame(spark, "text string", TEXTS)
    edit(folder / "config.json", note="so that no earlier test has left it in the cache")
    file, scored = folder / "model.safetensors", tfscore.load(folder).predict(df, feed=TOKENIZE)
    whole = file.read_bytes()
    file.write_bytes(whole[:-4000])
    with job_fails(folder.name):
        scored.collect()
    file.write_bytes(whole)
    assert_equal(tfscore.load(folder).predict(df, feed=TOKENIZE).collect(), expected(folder.name))


@pytest.mark.parametrize("file", ["config.json", "modules.json", "1_Pooling/config.json"])
@pytest.mark.parametrize("text", ['{"model_type": "be', "7"])
def test_malformed_settings_are_refused_by_name(stored, file, text):
    folder = stored("bert-mean")
    (folder / file).write_text(text)
    with refused(file):
        tfscore.load(folder)


@pytest.mark.parametrize(
    ("setting", "words"),
    [
        ({"hidden_act": "wiggle"}, ["hidden_act", "wiggle"]),
        ({"position_embedding_type": "relative_key"}, ["position_embedding_type", "relative_key"]),
        ({"is_decoder": True}, ["is_decoder"]),
        ({"auto_map": {"AutoModel": "modeling.Own"}}, ["auto_map"]),
        ({"architectures": ["BertForMultipleChoice"]}, ["BertForMultipleChoice"]),
        ({"num_attention_heads": 0}, ["num_attention_heads"]),
        ({"num_attention_heads": 3}, ["num_attention_heads"]),
        ({"num_hidden_layers": "two"}, ["num_hidden_layers"]),
        ({"num_hidden_layers": 2**40}, ["num_hidden_layers"]),
        ({"num_hidden_layers": 3}, ["layer.2"]),
        ({"hidden_size": 32}, ["shape"]),
    ],
    ids=str,
)
def test_a_setting_that_is_unknown_or_wrong_is_refused(stored, setting, words):
    folder = stored("bert")
    edit(folder / "config.json", **setting)
    with refused(*words):
        tfscore.load(folder)


@pytest.mark.parametrize(("name", "weight"), [("bert", BIAS), ("bert_tokens", "classifier.weight")])
def test_a_missing_weight_is_named(stored, name, weight):
    file = stored(name) / "model.safetensors"
    save_file({key: value for key, value in load_file(file).items() if key != weight}, file)
    with refused(weight):
        tfscore.load(file.parent)


def test_a_shard_must_be_in_the_folder(stored, tmp_path):
    folder, shard = stored("sharded"), "model-00002-of-00003.safetensors"
    (folder / shard).rename(tmp_path / shard)
    with refused(shard):
        tfscore.load(folder)
    index = folder / "model.safetensors.index.json"
    index.write_text(index.read_text().replace(shard, f"../{shard}"))
    with refused(shard):
        tfscore.load(folder)


def test_pickles_are_refused_with_the_way_to_convert_them(stored):
    folder = stored("bert")
    (folder / "model.safetensors").rename(folder / "pytorch_model.bin")
    with refused("pickle", "save_pretrained"):
        tfscore.load(folder)


WRITE_AN_ADAPTER = """
    import sys, peft, transformers
    settings = peft.LoraConfig(r=2, target_modules=["query"], init_lora_weights=False)
    model = peft.get_peft_model(transformers.AutoModel.from_pretrained(sys.argv[1]), settings)
    model.save_pretrained(sys.argv[2])
    ids = transformers.AutoTokenizer.from_pretrained(sys.argv[1])(sys.argv[3], return_tensors="pt")
    print(model.eval()(**ids).last_hidden_state.tolist())
"""
MERGE_THE_ADAPTER = """
    import sys, peft, transformers
    base = transformers.AutoModel.from_pretrained(sys.argv[1])
    peft.PeftModel.from_pretrained(base, sys.argv[2]).{}.save_pretrained(sys.argv[3])
    print(0)
"""


@pytest.mark.all
def test_an_adapter_is_told_how_to_merge_it(spark, stored, tmp_path):
    base, adapter, merged = stored("bert"), tmp_path / "adapter", tmp_path / "merged"
    env = {**packages.with_torch(packages.PEFT), "HF_HUB_OFFLINE": 1}
    results = commands.python(WRITE_AN_ADAPTER, base, adapter, TEXTS[0], env=env)
    with refused("PEFT adapter") as caught:
        tfscore.load(adapter)

    program = MERGE_THE_ADAPTER.format(advice.command(caught, "merge_and_unload"))
    commands.python(program, base, adapter, merged, env=env)

    model, df = tfscore.load(merged, tokenizer=base), frame(spark, "text string", TEXTS[:1])
    assert_equal(model.predict(df, feed=TOKENIZE).collect(), {"last_hidden_state": results})


def test_a_dense_module_as_a_pickle_is_refused(stored):
    dense = stored("bert-mean-dense") / "2_Dense"
    (dense / "model.safetensors").rename(dense / "pytorch_model.bin")
    with refused("2_Dense"):
        tfscore.load(dense.parent)


@pytest.mark.parametrize(
    ("file", "known", "unknown"),
    [
        ("modules.json", "Normalize", "Whitening"),
        ("1_Pooling/config.json", "mean", "median"),
        ("2_Dense/config.json", "Tanh", "Wiggle"),
    ],
)
def test_an_unknown_module_is_refused_by_name(stored, file, known, unknown):
    folder = stored("bert-mean-dense")
    (folder / file).write_text((folder / file).read_text().replace(known, unknown))
    with refused(unknown):
        tfscore.load(folder)


def test_pooling_that_leaves_out_the_prompt_is_refused(stored):
    with refused("include_prompt"):
        tfscore.load(stored("bert-mean-prompt-excluded"))


def test_there_is_nothing_to_compile(stored, tmp_path):
    with refused("needs no TensorFlow"):
        tfscore.load(stored("bert")).compile(tmp_path / "compiled")


def test_another_architecture_is_told_to_export_onnx(stored):
    with refused("electra", "onnx"):
        tfscore.load(stored("electra"))


@pytest.mark.all
def test_the_advised_export_of_another_architecture_equals_pytorch(spark, stored, tmp_path):
    folder, export = stored("electra"), tmp_path / "export"
    with refused("electra") as caught:
        tfscore.load(folder)
    places = {"NAME_OR_FOLDER": folder, "TASK": "feature-extraction", "DIR": export}
    program = packages.wheels(*packages.OPTIMUM) / "bin" / "optimum-cli"
    env = {**packages.with_torch(packages.OPTIMUM), "HF_HUB_OFFLINE": 1}

    commands.run(
        sys.executable, program, *advice.arguments(caught, "optimum-cli", **places), env=env
    )

    scored = tfscore.load(export).predict(frame(spark, "text string", TEXTS), feed=TOKENIZE)
    assert_equal(scored.collect(), expected("electra"))
