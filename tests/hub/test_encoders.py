"""Hugging Face folders with tiny weights, against what PyTorch gave for each text alone."""

import json
import shutil

import numpy as np
import pytest
from safetensors.numpy import load_file, save_file

import tfscore
from tests.onnx.cases import Case
from tests.support import commands
from tests.support.hub import PAIRS, TEXTS, TOKENIZE, assert_equal, edit, expected
from tests.support.scoring import Reason, column, frame, outcomes
from tfscore.ml import TfScoreModel

pytestmark = pytest.mark.usefixtures("spark")

ARCHITECTURES = ["bert", "roberta", "xlm_roberta", "distilbert", "mpnet"]
ENCODERS = [
    *(name + head for name in ARCHITECTURES for head in ["", "_sequences", "_tokens"]),
    *("camembert", "answers", "masked", "pretraining", "sharded", "float16", "bfloat16"),
]
MODULES = [
    *("cls", "max", "mean_sqrt_len_tokens", "weightedmean", "lasttoken", "joined"),
    *("normalized", "dense", "cut", "prompt"),
]
PIPELINES = [
    *("bert-mean", *(f"bert-mean-{each}" for each in MODULES)),
    *("mpnet-older", "distilbert-older", "electra-exported-sentences"),
]
ROWS = [{"text": text} for text in TEXTS]


def assert_gives(folder, name, **options):
    """By default it fetches all that was recorded, and nothing else."""
    rows = tfscore.load(folder, **options).predict_instances(ROWS, feed=TOKENIZE)
    assert set(rows[0]) == set(expected(name))
    assert_equal(rows, expected(name))


@pytest.mark.parametrize("name", [*ENCODERS, *PIPELINES])
def test_a_folder_equals_pytorch(stored, name):
    assert_gives(stored(name), name)


@pytest.mark.parametrize("name", ["bert-mean-joined", "roberta_sequences", "mpnet_tokens"])
def test_tensorflow_runs_the_same_net(stored, name):
    assert_gives(stored(name), name, engine="tensorflow")


WITHOUT_TENSORFLOW = """
    import json, pathlib, sys, tfscore
    from tests.onnx.cases import Case
    from tests.support.hub import TEXTS, TOKENIZE

    spark, case = tfscore.session(), Case.read("keras_two_inputs")
    texts = spark.createDataFrame([[text] for text in TEXTS], "text string").coalesce(1)
    frames = [
        tfscore.load(sys.argv[1]).predict(texts, feed=TOKENIZE),
        tfscore.load(case.path).predict(case.frame(spark), fetch=case.fetch),
    ]
    rows = [[row.asDict() for row in each.collect()] for each in frames]
    maps = pathlib.Path(f"/proc/{spark._jvm.ProcessHandle.current().pid()}/maps").read_text()
    print(json.dumps([*rows, "libtensorflow" in maps]))
"""


@pytest.mark.all
def test_neither_a_folder_nor_an_onnx_file_loads_tensorflow(stored):
    vectors, scores, is_loaded = commands.python(WITHOUT_TENSORFLOW, stored("bert-mean"))
    assert_equal(vectors, expected("bert-mean"))
    Case.read("keras_two_inputs").check(scores)
    assert not is_loaded


def test_another_architecture_runs_from_its_onnx_export(stored):
    folder = stored("electra-exported")
    assert_gives(folder, "electra")
    (folder / "onnx" / "model.onnx").rename(folder / "model.onnx")
    assert_gives(folder, "electra")


@pytest.mark.parametrize(
    ("name", "encoder"), [("bert-mean", "bert"), ("electra-exported-sentences", "electra")]
)
def test_a_sentence_model_also_gives_its_tokens(stored, name, encoder):
    fetch = {"tokens": "last_hidden_state", "vector": "sentence_embedding"}
    rows = tfscore.load(stored(name)).predict_instances(ROWS, feed=TOKENIZE, fetch=fetch)
    tokens, vectors = expected(encoder)["last_hidden_state"], expected(name)["sentence_embedding"]
    assert_equal(rows, {"tokens": tokens, "vector": vectors})


@pytest.mark.parametrize("name", ["bert_sequences", "roberta_sequences", "mpnet_sequences"])
def test_ids_that_the_user_padded_need_only_a_mask(stored, name):
    from tokenizers import Tokenizer

    folder = stored(name)
    tokenizer = Tokenizer.from_file(str(folder / "tokenizer.json"))
    tokenizer.enable_padding(pad_id=1)
    padded = tokenizer.encode_batch(TEXTS)
    rows = [{"input_ids": each.ids, "attention_mask": each.attention_mask} for each in padded]
    assert_equal(tfscore.load(folder).predict_instances(rows), expected(name))


def test_a_pair_of_texts_gets_its_token_types_and_its_label(stored):
    rows = tfscore.load(stored("bert_sequences")).predict_instances(
        [{"first": first, "second": second} for first, second in PAIRS],
        feed={"input_ids": "tokenize(first, second)"},
        fetch={"logits": "logits", "name": "label(argmax(logits))"},
    )
    assert_equal(rows, expected("pairs"))
    names = np.array(["negative", "neutral", "positive"])[np.argmax(expected("pairs")["logits"], 1)]
    assert [row["name"] for row in rows] == names.tolist()


def test_the_first_bert_files_name_their_norms_gamma_and_beta(stored):
    folder = stored("bert_tokens")
    weights = {
        name.replace("Norm.weight", "Norm.gamma").replace("Norm.bias", "Norm.beta"): value
        for name, value in load_file(folder / "model.safetensors").items()
    }
    weights["bert.embeddings.position_ids"] = np.arange(142)[None]
    save_file(weights, folder / "model.safetensors")
    assert_gives(folder, "bert_tokens")


def test_a_folder_with_only_a_vocabulary_tokenizes_as_bert_does(stored):
    folder = stored("distilbert_sequences")
    ids = json.loads((folder / "tokenizer.json").read_text())["model"]["vocab"]
    (folder / "vocab.txt").write_text("".join(f"{piece}\n" for piece in sorted(ids, key=ids.get)))
    (folder / "tokenizer.json").unlink()
    edit(folder / "tokenizer_config.json", do_lower_case=True)
    assert_gives(folder, "distilbert_sequences")


def test_an_id_or_a_length_beyond_the_tables_is_a_bad_row(spark, stored):
    ids = [[0, 2], [0, 1000, 2], [0, -1, 2], [5] * 141, [0, 2]]
    df = frame(
        spark,
        "input_ids array<long>, attention_mask array<long>",
        ids,
        [[1] * len(row) for row in ids],
    )
    first, *bad, last = outcomes(tfscore.load(stored("roberta_sequences")), df, "logits")
    assert bad == [Reason("")] * 3
    empty = expected("roberta_sequences")["logits"][TEXTS.index("")]
    np.testing.assert_allclose([first, last], [empty, empty], atol=2e-5)


@pytest.mark.parametrize("name", ["bert-mean-dense", "electra-exported-sentences"])
def test_sql_and_a_saved_stage_give_the_embeddings(spark, stored, tmp_path, name):
    folder, df = stored(name), frame(spark, "text string", TEXTS)
    df.createOrReplaceTempView("hub_texts")
    query = f"""SELECT * FROM tf_predict(TABLE(hub_texts), '{folder}',
        feed => map('input_ids', 'tokenize(text)'))"""
    assert_equal(spark.sql(query).collect(), expected(name))

    TfScoreModel(modelPath=folder, feed=TOKENIZE).save(str(tmp_path / "stage"))
    shutil.rmtree(folder)
    scored = TfScoreModel.load(str(tmp_path / "stage")).transform(df)
    assert scored.columns == ["text", "sentence_embedding"]
    assert_equal(scored.collect(), expected(name))


def test_many_rows_of_uneven_length_each_get_their_own_result(spark, stored):
    order = np.random.default_rng(0).integers(len(TEXTS), size=400)
    df = frame(spark, "text string", [TEXTS[at] for at in order])
    scored = tfscore.load(stored("mpnet-older")).predict(df, feed=TOKENIZE)
    vectors = np.array(expected("mpnet-older")["sentence_embedding"])
    np.testing.assert_allclose(column(scored, "sentence_embedding"), vectors[order], atol=2e-5)


def test_the_fingerprint_follows_the_weights_and_the_settings(stored, tmp_path):
    folder = stored("bert-mean")
    seen = [tfscore.load(folder).fingerprint]
    assert tfscore.load(shutil.copytree(folder, tmp_path / "copy")).fingerprint == seen[0]
    edit(folder / "config.json", layer_norm_eps=0.1)
    seen.append(tfscore.load(folder).fingerprint)
    edit(folder / "1_Pooling" / "config.json", pooling_mode="cls")
    seen.append(tfscore.load(folder).fingerprint)
    weights = load_file(folder / "model.safetensors")
    weights["encoder.layer.1.output.dense.bias"][0] += 1
    save_file(weights, folder / "model.safetensors")
    assert len({*seen, tfscore.load(folder).fingerprint}) == 4
