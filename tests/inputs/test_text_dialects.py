"""Rows in random dialects of CSV and JSON come back once and unchanged, or are reported."""

import csv
import gzip
import io
import json
import random
import re

import pytest

import tfscore
from tests.support.records import parts

PIECES = [
    "a",
    "Zoë",
    "名",
    "😀",
    " ",
    ",",
    ";",
    "|",
    "\t",
    '"',
    "'",
    "\\",
    "\n",
    "\r\n",
    "#",
    "1.10",
]
FILES, ROWS = 12, 25


def csv_dialect(draw):
    """A writer of one row, a way to break a row, and the options that are not guessed."""
    separator, backslash = draw.choice(",;|\t"), draw.random() < 0.3
    # Python's writer puts no quotes around a cell for the sake of an escaped one.
    quoting = csv.QUOTE_ALL if backslash else draw.choice([csv.QUOTE_MINIMAL, csv.QUOTE_ALL])
    escaping = {"doublequote": False, "escapechar": "\\"} if backslash else {}

    def write(row):
        out = io.StringIO()
        csv.writer(out, delimiter=separator, quoting=quoting, **escaping).writerow(row.values())
        return out.getvalue().removesuffix("\r\n")

    def broken(row):
        cells = [row["id"], "text", row["x"]]
        forms = [cells[:2], [*cells, "more"], [*cells[:2], '"1'], [*cells[:2], '"1"2"']]
        return separator.join(map(str, draw.choice(forms)))

    header = write({name: name for name in ["id", "text", "x"]})
    options = {"escape": "\\"} if backslash else {}
    return header, write, broken, {**options, "multiLine": "true"} if separator == "\t" else options


def json_dialect(draw):
    style = {"ensure_ascii": draw.random() < 0.5, "sort_keys": draw.random() < 0.5}

    def broken(row):
        line = json.dumps(row)
        return draw.choice(
            [line[: draw.randrange(16, len(line))], line + "]", f"{line} {line[:-1]}"]
        )

    return None, lambda row: json.dumps(row, **style), broken, {}


def read(folder):
    files = parts(folder) if folder.exists() else []
    return [json.loads(line) for part in files for line in part.read_bytes().splitlines()]


def ids_in(text, encoding, error):
    """The ids on the lines that an error's reason points at."""
    place = r"(?:line (\d+)|the line at byte (\d+)) (?:with the next (\d+) line)?"
    number, byte, more = re.search(place, error["reason"]).groups()
    rest = text.encode(encoding)[int(byte) :].decode() if byte else text
    first = int(number or 1) - 1
    lines = re.split("\r\n|\r|\n", rest)[first : first + 1 + int(more or 0)]
    return re.findall(r"r\d{3}", " ".join(lines))


@pytest.mark.parametrize("seed", range(14))
def test_each_row_comes_back_once_and_unchanged_or_is_reported(spark, lookup, tmp_path, seed):
    draw, kind = random.Random(seed), "json" if seed % 7 < 2 else "csv"
    header, write, broken, options = (json_dialect if kind == "json" else csv_dialect)(draw)
    # Without line ends in cells, files are read in ranges.
    pieces = [piece for piece in PIECES if seed % 2 or "\n" not in piece]
    sound, malformed, saved = [], [], {}
    (tmp_path / "in").mkdir()
    for file in range(FILES):
        records = [header] if header else []
        for at in range(file * ROWS, (file + 1) * ROWS):
            text = "".join(draw.choices(pieces, k=draw.randint(1, 6)))
            row = {"id": f"r{at:03}", "text": text, "x": at}
            is_broken = file % 3 == 2 and draw.random() < 0.1
            (malformed if is_broken else sound).append(row)
            records.append((broken if is_broken else write)(row))
        ending = draw.choice(["\n", "\r\n", "\r", "\n\n"])
        text = ending.join(records) + draw.choice(["", ending])
        encoding = draw.choice(["utf-8", "utf-8", "utf-8-sig", "utf-16"])
        saved[f"file:{tmp_path}/in/{file:02}.{kind}"] = (text, encoding)
        content = text.encode(encoding)
        content = gzip.compress(content) if draw.random() < 0.2 else content
        (tmp_path / "in" / f"{file:02}.{kind}").write_bytes(content)

    report = tfscore.load(lookup).predict_files(
        tmp_path / "in",
        tmp_path / "out",
        input_options=options,
        keep=["id", "text"],
        on_error="skip",
        shards=draw.choice([2, FILES + 8]),
    )
    found, errors = read(tmp_path / "out"), read(tmp_path / "out" / "_errors")
    reported = {name for error in errors for name in ids_in(*saved[error["file"]], error)}
    assert sorted(found, key=lambda row: row["id"]) == [
        {"id": row["id"], "text": row["text"], "y": 3 * row["x"]}
        for row in sound
        if row["id"] not in reported
    ]
    assert reported >= {row["id"] for row in malformed}
    # A quote that is left open may pair with one in a later row, which is then reported too.
    assert len(reported) <= len(malformed) + 2
    assert report.failed_rows == len(errors)


@pytest.mark.parametrize(
    ("text", "options"),
    [
        ("1|| |\n7||b\n", {"sep": "||", "ignoreLeadingWhiteSpace": True}),
        ("1,  ,\n7, b\n", {"sep": ", ", "ignoreLeadingWhiteSpace": True}),
        ('1,"a"\n;7,b;', {"lineSep": ";"}),
    ],
)
def test_the_end_of_a_row_does_not_reach_the_next(spark, lookup, tmp_path, text, options):
    (tmp_path / "rows.csv").write_text(text)
    job = {"schema": "x long, text string", "keep": "text", "on_error": "skip"}
    job["input_options"] = {"header": False, **options}
    tfscore.load(lookup).predict_files(tmp_path / "rows.csv", tmp_path / "out", **job)
    assert read(tmp_path / "out")[-1] == {"text": "b", "y": 21}


def test_a_line_end_outside_quotes_cuts_no_row(spark, lookup, tmp_path):
    (tmp_path / "rows.csv").write_text('"1",a\nxx;2,"b\nc";"7",d;')
    job = {"schema": "x long, text string", "keep": "text", "on_error": "skip"}
    job["input_options"] = {"header": False, "lineSep": ";"}
    report = tfscore.load(lookup).predict_files(tmp_path / "rows.csv", tmp_path / "out", **job)
    assert read(tmp_path / "out") == [{"text": "b\nc", "y": 6}, {"text": "d", "y": 21}]
    assert report.failed_rows == 1


def test_a_sampling_ratio_drops_no_rare_key(spark, lookup, tmp_path):
    (tmp_path / "rows.json").write_text('{"x": 1}\n' * 999 + '{"x": 1, "rare": 7}\n')
    options = {"keep": "*", "input_options": {"samplingRatio": 0.01}}
    tfscore.load(lookup).predict_files(tmp_path / "rows.json", tmp_path / "out", **options)
    assert spark.read.json(str(tmp_path / "out")).where("rare = 7").count() == 1
