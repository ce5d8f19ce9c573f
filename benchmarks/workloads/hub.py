"""Sentences to embeddings from MiniLM's folder as it downloads, beside sentence-transformers."""

import functools
import json
import shutil
import sys
import time

import numpy as np
import pyarrow

import tfscore
from benchmarks import HOME, files, peers
from benchmarks.workload import Contender, Host, Target, Workload
from benchmarks.workloads import sentences
from tests.support import commands, packages

NAME, FOLDER = "sentence-transformers/all-MiniLM-L6-v2", HOME / "hub"
MODEL, DATA, TUNED = FOLDER / "model", FOLDER / "data", FOLDER / "batches.json"
# A copy of the folder with sentence-transformers' own export, which tfscore does not get.
EXPORTED = FOLDER / "exported"
PEERS = {"torch": "sentence-transformers, PyTorch", "onnx": "sentence-transformers, ONNX"}
BATCHES = 4, 8, 16, 32, 64


@functools.cache
def variables(backend):
    """Those of a Python with the latest sentence-transformers that has this back end."""
    found = packages.with_torch(packages.OPTIMUM if backend == "onnx" else packages.TRANSFORMERS_5)
    # One thread a worker, since there is already a worker a core.
    return {**found, "TOKENIZERS_PARALLELISM": "false", "OMP_NUM_THREADS": "1", "USE_TF": "0"}


@functools.cache
def encoder(backend):
    from sentence_transformers import SentenceTransformer

    if backend == "torch":
        return SentenceTransformer(str(MODEL), device="cpu")
    options = {"session_options": peers.onnx_options(), "provider": "CPUExecutionProvider"}
    options["file_name"] = "onnx/model_O2.onnx"
    return SentenceTransformer(str(EXPORTED), device="cpu", backend="onnx", model_kwargs=options)


def export():
    """With O2, Optimum's highest level of fusion that approximates nothing."""
    from sentence_transformers import SentenceTransformer, export_optimized_onnx_model

    model = SentenceTransformer(str(MODEL), device="cpu", backend="onnx")
    model.save(str(EXPORTED))
    export_optimized_onnx_model(model, "O2", str(EXPORTED))


def best_batch(backend):
    """For as many sentences as a task gets in a timed run; `encode` sorts them by length."""
    texts = sentences.sentences().tolist() * 3

    def seconds(batch):
        started = time.perf_counter()
        encoder(backend).encode(texts, batch_size=batch)
        return time.perf_counter() - started

    seconds(BATCHES[-1])
    return min(BATCHES, key=seconds)


def prepare():
    def in_its_python(backend, call):
        program = f"import {__name__} as this; print(this.{call})"
        return commands.run(sys.executable, "-c", program, env=variables(backend)).stdout

    def make(_folder):
        from tfscore import _hub

        shutil.copytree(_hub.download(f"hf://{NAME}").folder, MODEL)
        texts = sentences.sentences()
        files.write_parquet(DATA, {"id": np.arange(len(texts)), "text": texts})
        in_its_python("onnx", "export()")
        best = {each: in_its_python(each, f"best_batch({each!r})").split()[-1] for each in PEERS}
        TUNED.write_text(json.dumps({backend: int(batch) for backend, batch in best.items()}))

    files.made(FOLDER.name, make)


def with_tfscore(_spark):
    model, feed = tfscore.load(MODEL), {"input_ids": "tokenize(text)"}
    fetch = {"score": "sentence_embedding"}
    return lambda df: model.predict(df, feed=feed, fetch=fetch).select("id", "score")


def in_map_in_arrow(backend, batch, df):
    def each_batch(batches):
        for rows in batches:
            scores = encoder(backend).encode(rows["text"].to_pylist(), batch_size=batch)
            yield pyarrow.record_batch([rows["id"], files.as_column(scores)], ["id", "score"])

    return df.mapInArrow(each_batch, "id long, score array<float>")


def peer(backend, batch):
    name = PEERS[backend]
    settings = {f"spark.executorEnv.{key}": value for key, value in variables(backend).items()}
    score = sentences.in_python(functools.partial(in_map_in_arrow, backend, batch))
    host = Host(name, settings=settings, has_python_workers=True)
    return Contender(name, peers.frame_job(score, DATA), host, f"in mapInArrow, batch {batch}")


def contenders():
    return [
        Contender("tfscore", peers.frame_job(with_tfscore, DATA)),
        *(peer(backend, batch) for backend, batch in json.loads(TUNED.read_text()).items()),
    ]


TO_EMBEDDINGS = Workload(
    "Sentences to embeddings, from the Hub folder",
    DATA,
    sentences.SENTENCES,
    prepare,
    contenders,
    [Target(list(PEERS.values()), 1.5)],
)
