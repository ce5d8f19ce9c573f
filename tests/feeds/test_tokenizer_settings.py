"""The model must be given what `AutoTokenizer` makes of the same folder."""

import json
import shutil

import pytest
import tensorflow as tf
from huggingface_hub import snapshot_download
from transformers import AutoTokenizer

import tfscore
from tests.support import advice, commands, packages
from tests.support.hub import edit
from tests.support.models import export
from tests.support.scoring import refused
from tests.support.texts import NAMES, echo, sentences, train

pytestmark = pytest.mark.usefixtures("spark")

TEXTS = ["", "The CAFÉ was dead ", " 東京 [SEP] naïve[CLS]x <new> zür  [PAD]", *sentences(12)]
PAIRS = list(zip(TEXTS[1:], reversed(TEXTS[1:])))
WIDTH = 16
TOKENS = {"bos_token": "[CLS]", "eos_token": "[SEP]", "unk_token": "[UNK]", "pad_token": "[PAD]"}
BERT = {"tokenizer_class": "BertTokenizer", "mask_token": "[UNK]"}
PLAIN = {"tokenizer_class": "PreTrainedTokenizerFast"}
GPT2, LLAMA = {"tokenizer_class": "GPT2Tokenizer"}, {"tokenizer_class": "LlamaTokenizerFast"}


def added(content, **flags):
    names = ["single_word", "lstrip", "rstrip", "normalized", "special"]
    return {"content": content, **dict.fromkeys(names, False), **flags}


# The kind of tokenizer, its `tokenizer_config.json`, and other files.
FOLDERS = {
    "cased": ("WordPiece", {**BERT, "do_lower_case": False}, {}),
    "accents": ("WordPiece", {**BERT, "strip_accents": False, "tokenize_chinese_chars": False}, {}),
    "class from the model": (
        "WordPiece",
        {"do_lower_case": False},
        {"config.json": {"model_type": "distilbert"}},
    ),
    "a class that ignores the case": ("WordPiece", {**PLAIN, "do_lower_case": False}, {}),
    "left": ("WordPiece", {**BERT, "padding_side": "left", "truncation_side": "left"}, {}),
    "no types": ("WordPiece", {**BERT, "model_input_names": NAMES[:2]}, {}),
    "no mask": ("WordPiece", {**BERT, "model_input_names": NAMES[::2]}, {}),
    "split special tokens": ("WordPiece", {**BERT, "split_special_tokens": True}, {}),
    "more special tokens": ("WordPiece", {**BERT, "additional_special_tokens": ["<new>"]}, {}),
    "added tokens": (
        "BPE",
        {**GPT2, "added_tokens_decoder": {"2": added("[SEP]", lstrip=True), "900": added("zür")}},
        {},
    ),
    "older files": (
        "BPE",
        GPT2,
        {"special_tokens_map.json": {"pad_token": "<new>"}, "added_tokens.json": {"zür": 900}},
    ),
    "the tokenizer's padding": (
        "BPE",
        GPT2,
        {"config.json": {"model_type": "gpt2", "pad_token_id": 0}},
    ),
    "special tokens in two files": (
        "WordPiece",
        {**BERT, "additional_special_tokens": ["<new>"], "auto_map": {"AutoProcessor": "my.Own"}},
        {"special_tokens_map.json": {"additional_special_tokens": ["zür"]}},
    ),
    "prefix space": ("BPE", {**GPT2, "add_prefix_space": True}, {}),
    "first token": ("Unigram", LLAMA, {}),
    "last token": ("Unigram", {**LLAMA, "add_bos_token": False, "add_eos_token": True}, {}),
    "language": ("Unigram", {"tokenizer_class": "NllbTokenizerFast", "src_lang": "[PAD]"}, {}),
    "types of padding": ("Unigram", {"tokenizer_class": "XLNetTokenizerFast"}, {}),
}


@pytest.fixture(scope="module")
def models(tmp_path_factory):
    """Exports that return their inputs: of any length, and of a fixed one."""
    return [
        export(tmp_path_factory.mktemp("echo"), echo, **dict.fromkeys(NAMES, spec))
        for spec in [tf.TensorSpec([None, width], tf.int32) for width in [None, WIDTH]]
    ]


def write(folder, kind, settings, files):
    train(kind).save(str(folder / "tokenizer.json"))
    for name, content in {"tokenizer_config.json": {**TOKENS, **settings}, **files}.items():
        (folder / name).write_text(json.dumps(content))
    return folder


def given(model, folder, spec, rows):
    rows = [dict(zip("ab", [row] if isinstance(row, str) else row)) for row in rows]
    found = tfscore.load(model, tokenizer=folder).predict_instances(rows, feed={"input_ids": spec})
    return [[row[f"{name}_"] for name in NAMES] for row in found]


def expected(tokenizer, rows, **options):
    """A model is given ones for a mask that it lacks, and zeros for types."""
    all_parts = []
    for row in rows:
        parts = tokenizer(*([row] if isinstance(row, str) else row), **options)
        defaults = [[value] * len(parts["input_ids"]) for value in [None, 1, 0]]
        all_parts.append([parts.get(name, default) for name, default in zip(NAMES, defaults)])
    return all_parts


def check(models, folder, texts=TEXTS):
    tokenizer, (free, fixed) = AutoTokenizer.from_pretrained(folder), models
    cut = {"truncation": True, "max_length": 200}
    assert given(free, folder, "tokenize(a, 200)", texts) == expected(tokenizer, texts, **cut)
    cut = {"truncation": True, "max_length": WIDTH}
    model, padding = (fixed, "max_length") if tokenizer.pad_token else (free, False)
    found = given(model, folder, f"tokenize(a, b, {WIDTH})", PAIRS)
    assert found == expected(tokenizer, PAIRS, padding=padding, **cut)


@pytest.mark.parametrize("name", FOLDERS)
def test_settings_are_obeyed(models, tmp_path, name):
    check(models, write(tmp_path, *FOLDERS[name]))


def test_the_sides_that_were_saved_in_the_file_are_the_default(models, tmp_path):
    write(tmp_path, "WordPiece", BERT, {})
    tokenizer = train("WordPiece")
    tokenizer.enable_padding(direction="left", pad_id=3, pad_token="[PAD]")
    tokenizer.enable_truncation(5, direction="left")
    tokenizer.save(str(tmp_path / "tokenizer.json"))
    check(models, tmp_path)


def test_padding_at_the_start_is_left_out_of_a_mean(models, tmp_path):
    write(tmp_path, *FOLDERS["left"])
    ids = AutoTokenizer.from_pretrained(tmp_path)("the café")["input_ids"]
    fetch = {"mean": "mean_pool(input_ids_)", "all": "input_ids_"}
    for model, spec in zip(models, [f"pad(tokenize(a), 3, {WIDTH})", "tokenize(a)"]):
        (row,) = tfscore.load(model, tokenizer=tmp_path).predict_instances(
            [{"a": "the café"}], feed={"input_ids": spec}, fetch=fetch
        )
        assert row == {
            "mean": sum(ids) / len(ids),
            "all": [3] * (WIDTH - len(ids)) + ids,
        }


@pytest.mark.parametrize("kind", ["bert", "roberta"])
def test_sentence_transformers_settings_are_obeyed(models, tmp_path, kind):
    files = {
        "modules.json": [],
        "config.json": {"model_type": "gpt2", "n_positions": 8},
        f"sentence_{kind}_config.json": {"max_seq_length": 24, "do_lower_case": True},
        "config_sentence_transformers.json": {"prompts": {"q": "the "}, "default_prompt_name": "q"},
    }
    write(tmp_path, "BPE", {**GPT2, "model_max_length": 8}, files)
    tokenizer, texts = AutoTokenizer.from_pretrained(tmp_path), ["The CAFÉ", "UPPER " * 30]
    for spec, prompt in [("tokenize(a)", "the "), ("tokenize(concat('was ', a))", "was ")]:
        prompted = [prompt + text.lower() for text in texts]
        found = given(models[0], tmp_path, spec, texts)
        assert found == expected(tokenizer, prompted, truncation=True, max_length=24)


@pytest.mark.parametrize(
    ("settings", "files", "words"),
    [
        ({"tokenizer_class": "RoFormerTokenizer"}, {}, "Python code"),
        ({"auto_map": {"AutoTokenizer": ["mine.Mine", None]}}, {}, "Python code"),
        ({**LLAMA, "add_prefix_space": False}, {}, "add_prefix_space contradicts"),
        ({"padding_side": "both"}, {}, "padding_side is 'both'"),
        (
            {},
            {"sentence_bert_config.json": {"processing_kwargs": {"text": {}}}},
            "processing_kwargs",
        ),
    ],
)
def test_a_setting_that_cannot_be_obeyed_is_refused(models, tmp_path, settings, files, words):
    folder = write(shutil.copytree(models[0], tmp_path / "model"), "Unigram", settings, files)
    model, row = tfscore.load(folder), {name: [1] for name in NAMES}
    with refused(words):
        model.predict_instances([{"a": "dead"}], feed={"input_ids": "tokenize(a)"})
    assert model.predict_instances([row]) == [{f"{name}_": [1] for name in NAMES}]


WITH_SENTENCEPIECE = """
    import json, sys, sentencepiece
    from transformers import AutoTokenizer, LlamaTokenizerFast
    folder, texts = sys.argv[1], json.loads(sys.argv[2])
"""
TRAIN_LLAMAS = """
    options = {"vocab_size": 60, "hard_vocab_limit": False, "model_type": "bpe"}
    sentencepiece.SentencePieceTrainer.train(
        sentence_iterator=iter(texts), model_prefix=f"{folder}/tokenizer", **options
    )
    LlamaTokenizerFast(f"{folder}/tokenizer.model", add_prefix_space=True).save_pretrained(folder)
    print(0)
"""
SAVE_AGAIN = """
    tokenizer = AutoTokenizer.from_pretrained(folder)
    tokenizer.{}
    print(json.dumps(tokenizer(texts)["input_ids"]))
"""


@pytest.mark.all
def test_a_prefix_space_that_contradicts_the_file_is_told_to_save_again(models, tmp_path):
    texts, env = sentences(12), {"PYTHONPATH": packages.wheels(packages.SENTENCEPIECE)}

    def run(program):
        return commands.python(WITH_SENTENCEPIECE + program, tmp_path, json.dumps(texts), env=env)

    run(TRAIN_LLAMAS)
    edit(tmp_path / "tokenizer_config.json", add_prefix_space=False)
    with refused("add_prefix_space contradicts") as caught:
        given(models[0], tmp_path, "tokenize(a)", texts)
    ids = run(SAVE_AGAIN.format(advice.command(caught, "save_pretrained")))
    assert [row[0] for row in given(models[0], tmp_path, "tokenize(a, 200)", texts)] == ids


def test_broken_or_missing_settings_are_not_guessed(models, tmp_path):
    write(tmp_path, *FOLDERS["cased"])
    cased = AutoTokenizer.from_pretrained(tmp_path)
    (tmp_path / "tokenizer_config.json").write_text("{")
    with refused("tokenizer_config.json is not JSON"):
        given(models[0], tmp_path, "tokenize(a)", TEXTS)
    cased.save_pretrained(tmp_path)
    (tmp_path / "tokenizer_config.json").unlink()
    (tmp_path / "config.json").write_text('{"model_type": "bert"}')
    with refused("no tokenizer_config.json") as caught:
        given(models[0], tmp_path, "tokenize(a)", TEXTS)
    exec(f"cased.{advice.command(caught, 'save_pretrained')}", {"cased": cased, "folder": tmp_path})
    check(models, tmp_path)


def test_a_vocabulary_of_another_class_is_told_to_write_the_tokenizer(models, tmp_path):
    folder = shutil.copytree(models[0], tmp_path / "model")
    train("WordPiece").model.save(str(folder))
    (folder / "tokenizer_config.json").write_text('{"tokenizer_class": "LxmertTokenizer"}')
    with refused("a vocabulary does not describe it") as caught:
        given(folder, None, "tokenize(a)", TEXTS)
    names = {"AutoTokenizer": AutoTokenizer, "folder": folder}
    exec(advice.command(caught, "AutoTokenizer"), names)
    check(models, folder)


@pytest.mark.all
@pytest.mark.parametrize(
    "name",
    [
        "FacebookAI/roberta-base",
        "FacebookAI/xlm-roberta-base",
        "cross-encoder/ms-marco-MiniLM-L6-v2",
        "google-bert/bert-base-multilingual-cased",
        "google/flan-t5-small",
        "openai-community/gpt2",
        "sentence-transformers/all-mpnet-base-v2",
        "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2",
    ],
)
def test_published_folders(models, tmp_path, name):
    snapshot_download(name, allow_patterns="*.json", ignore_patterns="*/*", local_dir=tmp_path)
    long = [" ".join(sentences(3000)), "東京" * 9000, "https://x.org/" + "0af3" * 9000 + " end"]
    check(models, tmp_path, [*TEXTS, "a <mask> b </s> [MASK]<extra_id_0>", *long])
