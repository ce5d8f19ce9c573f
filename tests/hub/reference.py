"""Saves what PyTorch gives for a model of the Hub, for each row alone: NAME KIND ROWS_JSON NPZ."""

import json
import sys

import numpy as np
import torch
import transformers
from sentence_transformers import SentenceTransformer


def results(name, kind, rows):
    if kind == "sentences":
        model = SentenceTransformer(name, device="cpu")
        return [model.encode(text) for (text,) in rows]
    tokenizer = transformers.AutoTokenizer.from_pretrained(name)
    model = getattr(transformers, kind).from_pretrained(name, dtype=torch.float32)
    with torch.no_grad():
        return [model(**tokenizer(*row, return_tensors="pt"))[0][0].numpy() for row in rows]


if __name__ == "__main__":
    name, kind, rows, path = sys.argv[1:]
    np.savez(path, *results(name, kind, json.loads(rows)))
