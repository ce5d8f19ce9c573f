"""Writes tests/hub/stored: tiny encoders as the libraries save them, and PyTorch's results.

python -m tests.support.packages -m tests.hub.record
"""

import json
import shutil
import string
import tempfile
import zlib
from pathlib import Path

import numpy as np
import torch
import transformers
from sentence_transformers import SentenceTransformer
from sentence_transformers.sentence_transformer import modules

from tests.support import hub
from tests.support.hub import PAIRS, STORED, TEXTS

# In RoBERTa's order, since MPNet takes padding to be 1 whatever its configuration says.
SPECIAL = ["[CLS]", "[PAD]", "[SEP]", "[UNK]", "[MASK]"]
LETTERS = string.ascii_lowercase
PIECES = [*SPECIAL, "the", "was", "battery", *LETTERS, *".,;?:", *(f"##{x}" for x in LETTERS)]
LONGEST, LABELS = 140, ["negative", "neutral", "positive"]
ARCHITECTURES = ["bert", "roberta", "xlm-roberta", "distilbert", "mpnet"]
POOLINGS = ["cls", "max", "mean_sqrt_len_tokens", "weightedmean", "lasttoken"]
results = {}


def tokenizer():
    vocabulary = {piece: index for index, piece in enumerate(PIECES)}
    return transformers.BertTokenizer(vocab=vocabulary, model_max_length=LONGEST)


def configuration(kind, width, **more):
    sizes = {"vocab_size": len(PIECES), "max_position_embeddings": LONGEST + 2, "pad_token_id": 1}
    if kind == "distilbert":
        sizes |= {"dim": width, "n_layers": 2, "n_heads": 2, "hidden_dim": 12}
    else:
        sizes |= {"hidden_size": width, "num_hidden_layers": 2, "num_attention_heads": 2}
        # An epsilon that is large enough to show if a default is used instead.
        sizes |= {"intermediate_size": 12, "layer_norm_eps": 1e-3}
    if kind in ("roberta", "xlm-roberta", "camembert"):
        sizes["type_vocab_size"] = 1
    return transformers.AutoConfig.for_model(kind, **sizes, **more)


def randomize(model, name):
    """The libraries start with small weights, zero biases and unit scales, which hide errors."""
    torch.manual_seed(zlib.crc32(name.encode()))
    for key, weight in model.named_parameters():
        is_scale = "norm" in key.lower() and key.endswith("weight")
        weight.copy_(is_scale + 0.4 * torch.randn_like(weight))
    return model.eval()


def store(name, folder):
    """Keeps the files of `folder` that the layers below `name` do not have already."""
    *below, target = hub.layers(name)
    for file in sorted(folder.rglob("*")):
        inside = file.relative_to(folder)
        earlier = [layer / inside for layer in below if (layer / inside).is_file()]
        if file.is_dir() or file.name == "README.md":
            continue
        if not earlier or earlier[-1].read_bytes() != file.read_bytes():
            (target / inside).parent.mkdir(parents=True, exist_ok=True)
            shutil.copyfile(file, target / inside)


def keep(name, output, rows):
    results.update({f"{name}/{output}/{at}": np.asarray(row) for at, row in enumerate(rows)})


def run(name, model, inputs, outputs):
    rows = [model(**each) for each in inputs]
    for output in outputs or rows[0]:
        keep(name, output, [row[output][0] for row in rows])


def encoder(name, kind, task="", width=8, dtype=torch.float32, shard="1GB", **settings):
    """The results are those of the stored files, loaded anew and run in float32."""
    auto = getattr(transformers, f"AutoModel{task}")
    if task.endswith("Classification"):
        settings["id2label"] = dict(enumerate(LABELS))
    model = randomize(auto.from_config(configuration(kind, width, **settings)), name)
    model.to(dtype).save_pretrained(STORED / name, max_shard_size=shard)
    is_pretraining = task in ("ForMaskedLM", "ForPreTraining")
    outputs = ["last_hidden_state"] if task == "ForMaskedLM" else None
    loader = transformers.AutoModel if is_pretraining else auto
    model = loader.from_pretrained(STORED / name, dtype=torch.float32)
    ids = [{"input_ids": tokenizer()(text, return_tensors="pt").input_ids} for text in TEXTS]
    run(name, model, ids, outputs)
    return model


def encoders():
    for kind in ARCHITECTURES:
        name = kind.replace("-", "_")
        encoder(name, kind, width=16)
        classifier = encoder(f"{name}_sequences", kind, "ForSequenceClassification")
        encoder(f"{name}_tokens", kind, "ForTokenClassification")
        if kind == "bert":
            pairs = [tokenizer()(*pair, return_tensors="pt") for pair in PAIRS]
            run("pairs", classifier, pairs, None)
    encoder("camembert", "camembert")
    encoder("answers", "distilbert", "ForQuestionAnswering")
    encoder("masked", "roberta", "ForMaskedLM")
    encoder("pretraining", "bert", "ForPreTraining")
    encoder("sharded", "bert", shard="6KB", hidden_act="relu")
    encoder("float16", "bert", dtype=torch.float16, hidden_act="gelu_new")
    encoder("bfloat16", "bert", dtype=torch.bfloat16)


def encode(name, folder):
    model = SentenceTransformer(str(folder), device="cpu")
    keep(name, "sentence_embedding", [model.encode(text) for text in TEXTS])


def sentences(name, *after, longest=LONGEST, **options):
    with tempfile.TemporaryDirectory() as scratch:
        source = hub.assemble(name.partition("-")[0], Path(scratch, "source"))
        first = modules.Transformer(str(source), max_seq_length=longest)
        saved = Path(scratch, "saved")
        model = SentenceTransformer(modules=[first, *after], device="cpu", **options)
        model.save(str(saved), create_model_card=False)
        store(name, saved)
        encode(name, hub.assemble(name, Path(scratch, "stored")))


def older_sentences(name, kinds, flags, longest):
    """The layout of sentence-transformers 2 to 4, which most folders on the Hub have."""
    paths = ["", *(f"{at}_{kind}" for at, kind in enumerate(kinds) if at)]
    files = {
        "modules.json": [
            {
                "idx": at,
                "name": str(at),
                "path": path,
                "type": f"sentence_transformers.models.{kind}",
            }
            for at, (kind, path) in enumerate(zip(kinds, paths))
        ],
        "sentence_bert_config.json": {"max_seq_length": longest, "do_lower_case": False},
        "1_Pooling/config.json": {
            "word_embedding_dimension": 16,
            **{f"pooling_mode_{flag}": True for flag in flags},
        },
    }
    (STORED / name / "1_Pooling").mkdir(parents=True)
    for file, content in files.items():
        (STORED / name / file).write_text(json.dumps(content, indent=2) + "\n")
    with tempfile.TemporaryDirectory() as scratch:
        encode(name, hub.assemble(name, Path(scratch)))


def pipelines():
    def pooling(mode="mean", **options):
        return modules.Pooling(16, mode, **options)

    sentences("bert-mean", pooling())
    for mode in POOLINGS:
        sentences(f"bert-mean-{mode}", pooling(mode))
    sentences("bert-mean-joined", pooling(["mean", "cls"]))
    sentences("bert-mean-normalized", pooling(), modules.Normalize())
    sentences("bert-mean-cut", pooling(), longest=12)
    dense = [
        randomize(modules.Dense(16, 6), "first"),
        randomize(modules.Dense(6, 4, False, torch.nn.Identity()), "second"),
    ]
    sentences("bert-mean-dense", pooling(), *dense, modules.Normalize())
    prompts = {"prompts": {"query": "ask: ", "document": "see: "}, "default_prompt_name": "query"}
    sentences("bert-mean-prompt", pooling(), **prompts)
    sentences("bert-mean-prompt-excluded", pooling(include_prompt=False), **prompts)
    kinds = ["Transformer", "Pooling", "Normalize"]
    older_sentences("mpnet-older", kinds, ["mean_tokens"], LONGEST)
    older_sentences("distilbert-older", kinds[:2], ["mean_tokens", "max_tokens", "cls_token"], 20)


def other_architecture():
    """ELECTRA, with the export that Optimum would put beside its weights."""
    model = encoder("electra", "electra", width=16, embedding_size=4)
    inputs = dict(tokenizer()(TEXTS[:3], padding=True, return_tensors="pt"))
    names = ["input_ids", "attention_mask", "token_type_ids"]

    class Exported(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.model = model

        def forward(self, *tensors):
            return self.model(**dict(zip(names, tensors))).last_hidden_state

    axes = {0: "batch_size", 1: "sequence_length"}
    (STORED / "electra-exported" / "onnx").mkdir(parents=True)
    torch.onnx.export(
        Exported().eval(),
        tuple(inputs[name] for name in names),
        STORED / "electra-exported" / "onnx" / "model.onnx",
        input_names=names,
        output_names=["last_hidden_state"],
        dynamic_axes=dict.fromkeys([*names, "last_hidden_state"], axes),
        dynamo=False,
    )
    kinds = ["Transformer", "Pooling", "Normalize"]
    older_sentences("electra-exported-sentences", kinds, ["mean_tokens"], LONGEST)


if __name__ == "__main__":
    shutil.rmtree(STORED, ignore_errors=True)
    torch.set_grad_enabled(False)
    tokenizer().save_pretrained(STORED / "tokenizer")
    assert 130 < len(tokenizer()(f"ask: {TEXTS[-1]}").input_ids) <= LONGEST
    encoders()
    pipelines()
    other_architecture()
    np.savez_compressed(STORED / "expected.npz", **results)
