"""Files of class names, as Python, NumPy and spreadsheets write them."""

import csv
import io
import json
import pprint

import numpy as np
import pandas as pd
import pytest

from tests.support.scoring import identity, refused

NAMES = ["cat, tabby", 'Geoffroy\'s "cat"', "café", "[other]"]


def as_csv(rows, **dialect):
    text = io.StringIO()
    csv.writer(text, **dialect).writerows(rows)
    return text.getvalue()


@pytest.fixture(scope="module")
def read(spark, tmp_path_factory):
    folder = tmp_path_factory.mktemp("names")
    model = identity(folder, [None, len(NAMES)])

    def names_in(text):
        (folder / "names.txt").write_bytes(text.encode())
        fetch = {"name": f"label(argmax(y), '{folder}/names.txt')"}
        rows = model.predict_instances(np.eye(len(NAMES)).tolist(), fetch=fetch)
        return [row["name"] for row in rows]

    return names_in


@pytest.mark.parametrize(
    "text",
    [
        "\n".join(NAMES),
        json.dumps(NAMES),
        json.dumps(dict(enumerate(NAMES)), indent=2),
        ascii(NAMES),
        pprint.pformat(tuple(NAMES), width=30),
        pprint.pformat(dict(enumerate(NAMES)), width=30),
        pprint.pformat({name: at for at, name in enumerate(NAMES)}, width=30),
        np.array2string(np.array(NAMES), max_line_width=20),
        as_csv([[name] for name in NAMES]),
        as_csv([[name, ""] for name in NAMES], quoting=csv.QUOTE_MINIMAL, delimiter=";"),
        as_csv(enumerate(NAMES), quoting=csv.QUOTE_ALL),
        as_csv(enumerate(NAMES), delimiter="\t"),
        pd.Series(NAMES).to_csv(header=False),
    ],
)
def test_the_names_are_free_of_their_files_syntax(read, text):
    assert read(text) == NAMES


@pytest.mark.parametrize(
    ("text", "words"),
    [
        (pprint.pformat(set(NAMES), width=30), "looks like a list or a dict"),
        (repr(np.array(NAMES)), "looks like a list or a dict"),
        (repr(dict(enumerate(NAMES, 1))), "none for class 0"),
        (as_csv([[name, "n01"] for name in NAMES]), "several columns at line 1"),
        (pd.Series(NAMES[:3], name="name").to_csv(), "header"),
    ],
)
def test_a_file_whose_names_are_in_doubt_is_refused(read, text, words):
    with refused("names.txt", words, "a name a line", "JSON list"):
        read(text)
