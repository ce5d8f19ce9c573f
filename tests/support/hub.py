"""The tiny Hugging Face folders that tests/hub/record.py wrote, and PyTorch's results for them."""

import functools
import json
import shutil

import numpy as np

from tests.support import ROOT

STORED = ROOT / "tests" / "hub" / "stored"
# The last has 135 tokens, which is beyond the farthest of MPNet's buckets.
TEXTS = [
    "The battery was dead.",
    "",
    "Why? The café was shut; so we left",
    "pack my box with five dozen liquor jugs, and then judge my vow. " * 2
    + "sphinx of black quartz, go home right now.",
]
PAIRS = [("was the battery dead?", "it was."), ("why", "the box was shut, so we left")]
TOKENIZE = {"input_ids": "tokenize(text)"}


def layers(name):
    """A stored folder has only the files in which it differs from the one before it here."""
    parts = name.split("-")
    return [STORED / "tokenizer", *(STORED / "-".join(parts[:n]) for n in range(1, len(parts) + 1))]


def assemble(name, folder):
    """Writes the whole folder, as transformers or sentence-transformers saved it."""
    for layer in layers(name):
        shutil.copytree(layer, folder, dirs_exist_ok=True)
    return folder


@functools.cache
def expected(name):
    """For each output, its value for each of `TEXTS` alone."""
    with np.load(STORED / "expected.npz") as arrays:
        results = {}
        for case, output, row in (key.split("/") for key in arrays):
            if case == name:
                results.setdefault(output, []).append(arrays[f"{case}/{output}/{row}"])
    assert results, f"nothing is recorded for {name}"
    return results


def edit(path, **changes):
    """Changes keys of a JSON file."""
    path.write_text(json.dumps({**json.loads(path.read_text()), **changes}))


def assert_equal(rows, results, atol=2e-5):
    """Compares scored rows with lists of arrays by column, whose lengths may differ by row."""
    for name, values in results.items():
        assert len(rows) == len(values)
        for at, (row, value) in enumerate(zip(rows, values)):
            found, value = np.array(row[name], float), np.array(value, float)
            place = f"{name} of row {at}"
            np.testing.assert_allclose(found, value, 0, atol, err_msg=place, strict=True)
