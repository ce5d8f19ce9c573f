"""JSON Lines and CSV as the input of a file job: the clean result, or a message."""

import bz2
import gzip
import json

import pytest

import tfscore
from tests.support.jobs import TEXT, lines
from tests.support.records import part_lines, parts

CSV = "id,x\n1,1\n2,2\n3,3\n"
JSON = "".join(f'{{"id": {i}, "x": {i}}}\n' for i in [1, 2, 3])


@pytest.fixture(scope="module")
def model(spark, lookup):
    return tfscore.load(lookup)


def folder_of(tmp_path, files):
    (tmp_path / "in").mkdir()
    for name, content in files.items():
        (tmp_path / "in" / name).write_bytes(
            content if isinstance(content, bytes) else content.encode()
        )
    return tmp_path / "in"


@pytest.mark.parametrize(
    "files",
    [
        {"a.csv": CSV, "empty.csv": ""},
        {"a.csv": "\ufeff" + CSV.replace("\n", "\r\n").rstrip()},
        {"a.csv": CSV.replace("\n", "\n\n")},
        {"a.csv": 'id,note,x\n1,"a,\nb",1\n2,"""",2\n3,,3\n'},
        {"a.csv.gz": gzip.compress(CSV.encode())},
        {"a.csv": CSV.replace(",", ";")},
        {"a.csv": CSV.encode("utf-16")},
        {"a b%20[1].jsonl": JSON},
        {"a.json": "\ufeff" + JSON.replace("\n", "\r\n\r\n").rstrip()},
        {"a.json.gz": gzip.compress(JSON.encode())},
        {"a.csv": CSV.replace("\n", ",\n")},
        {"a.csv": ",id,x\n0,1,1\n1,2,2\n2,3,3\n"},
    ],
    ids=range(12),
)
def test_a_varied_file_gives_the_clean_result(model, tmp_path, files):
    model.predict_files(folder_of(tmp_path, files), tmp_path / "out", shards=3, **TEXT)
    assert part_lines(tmp_path / "out") == lines([1, 2, 3])
    assert len(parts(tmp_path / "out")) == 3


@pytest.mark.parametrize(
    ("files", "cause", "cure"),
    [
        (
            {"a.csv": "id;x\n1;1,0\n2;2,0\n3;3,0\n"},
            "decimal commas",
            {"input_options": {"locale": "de-DE"}, "schema": "id long, x decimal(38,18)"},
        ),
        ({"a.csv": "#Scores\n\n" + CSV}, "title", {"input_options": {"comment": "#"}}),
        (
            {"a.json": json.dumps([{"id": i, "x": i} for i in [1, 2, 3]], indent=2)},
            "multiLine",
            {"input_options": {"multiLine": "true"}},
        ),
        ({"a.csv": CSV + ",\n"}, "empty row", None),
        ({"a.csv": "id,x\n1,1\n", "b.csv": "x,id\n2,2\n"}, "headers differ", None),
    ],
    ids=range(5),
)
def test_an_odd_file_is_refused_with_a_cure_that_works(model, tmp_path, files, cause, cure):
    source = folder_of(tmp_path, files)
    with pytest.raises(tfscore.TfScoreError, match=cause):
        model.predict_files(source, tmp_path / "out", **TEXT)
    if cure:
        model.predict_files(source, tmp_path / "out", **cure, **TEXT)
        assert part_lines(tmp_path / "out") == lines([1, 2, 3])


def test_columns_in_another_order_are_noticed_in_any_file(model, tmp_path):
    files = {f"{i:03}.csv": "x,id\n1,2\n" if i == 77 else CSV for i in range(100)}
    with pytest.raises(tfscore.TfScoreError, match=r"077\.csv"):
        model.predict_files(folder_of(tmp_path, files), tmp_path / "out", **TEXT)


@pytest.mark.parametrize("name", ["a.csv", "a.json", "a.json.bz2"])
def test_a_large_file_is_divided_and_each_row_scored_once(model, tmp_path, name):
    ids = range(9000)
    if name == "a.csv":
        content = "id,x\n" + "".join(f"{i},{i}\n" for i in ids)
    else:
        content = "".join(json.dumps({"id": i, "x": i}) + "\n" for i in ids)
    content = bz2.compress(content.encode()) if name.endswith("bz2") else content
    source, out = folder_of(tmp_path, {name: content}), tmp_path / "out"
    model.predict_files(source, out, input_format=name.split(".")[1], shards=7, **TEXT)
    assert part_lines(out) == lines(ids)
    assert len(parts(out)) == 7


def test_the_file_of_a_row_can_be_kept(model, tmp_path):
    source = folder_of(tmp_path, {"a b.json": '{"x": 1}\n', "c.json": '{"x": null}\n'})
    report = model.predict_files(source, tmp_path / "out", keep=["_file"], shards=1)
    assert [json.loads(line) for line in part_lines(tmp_path / "out")] == [
        {"_file": f"file:{source}/a b.json", "y": 3},
        {"_file": f"file:{source}/c.json", "y": None},
    ]
    assert report.null_rows == 1


@pytest.mark.parametrize(
    ("name", "clean", "bad"),
    [
        ("a.json", JSON, '{"id": 4, "x": '),
        ("a.json", JSON, '{"id": 4, "x": "four"}'),
        ("a.csv", CSV, "4,four"),
        ("a.csv", CSV, "4,4,4"),
    ],
    ids=["cut", "json type", "csv type", "extra field"],
)
def test_a_malformed_row_is_a_bad_row_and_never_a_null(model, tmp_path, name, clean, bad):
    source = folder_of(tmp_path, {name: f"{clean}{bad}\n"})
    options = {"schema": "id long, x long", "shards": 1}
    with pytest.raises(tfscore.TfScoreError, match=f"{name}, data row 4"):
        model.predict_files(source, tmp_path / "failed", **options)

    report = model.predict_files(source, tmp_path / "skipped", on_error="skip", **options, **TEXT)
    assert (report.rows, report.null_rows, report.failed_rows) == (3, 0, 1)
    assert part_lines(tmp_path / "skipped") == lines([1, 2, 3])
    (listed,) = map(json.loads, part_lines(tmp_path / "skipped" / "_errors"))
    assert listed["file"] == f"file:{source}/{name}"
    assert bad in listed["reason"]

    model.predict_files(source, tmp_path / "kept", on_error="keep", **options)
    kept = [json.loads(line) for line in part_lines(tmp_path / "kept")]
    assert [row["y"] for row in kept] == [3, 6, 9, None]
    assert bad in kept[3]["_error"]


def test_a_kept_code_keeps_its_leading_zeros(model, tmp_path):
    model.predict_files(
        folder_of(tmp_path, {"a.csv": "id,x\n00501,1\n90210,2\n"}), tmp_path / "out", **TEXT
    )
    assert part_lines(tmp_path / "out") == ["00501 3", "90210 6"]


def test_an_unnamed_column_does_not_let_a_schema_swap_the_others(model, tmp_path):
    folder = folder_of(tmp_path, {"a.csv": ",x,id\n0,1,2\n"})
    with pytest.raises(tfscore.TfScoreError, match="does not have the job's columns"):
        model.predict_files(folder, tmp_path / "out", schema="n long, id long, x long", **TEXT)


def test_a_decimal_comma_past_the_sample_is_not_dropped(model, tmp_path):
    folder = folder_of(tmp_path, {"a.csv": "id;x\n" + "1;1\n" * 70_000 + "2;1,5\n"})
    with pytest.raises(tfscore.TfScoreError, match=r"2;1,5|never become numbers"):
        model.predict_files(folder, tmp_path / "out", **TEXT)
