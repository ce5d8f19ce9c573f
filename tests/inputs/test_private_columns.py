"""The reason for a bad row names its place and cause, and no column that the job does not use."""

import json

import pytest

import tfscore
from tests.support import commands
from tests.support.jobs import contents
from tests.support.records import part_lines

SECRET = "PRIVATE"
CSV = "id,note,x\n1,a,1\n"
JSON = '{"id": 1, "note": "a", "x": 1}\n'
SCHEMA = "id long, x long"


@pytest.fixture(scope="module")
def model(spark, lookup):
    return tfscore.load(lookup)


@pytest.mark.parametrize(
    ("name", "bad", "options", "cause"),
    [
        ("a.csv", "2,PRIVATE,two", {}, "line 3 has 'two' in the column 'x'"),
        ("a.csv", "2,PRIVATE,2,2", {}, "line 3 has 4 cells, not 3"),
        ("a.csv", '2,"PRIVATE,2', {}, "line 3 opens a quote"),
        ("a.csv", '2,"PRIVATE"b"c",2', {}, "line 3 has a quote inside"),
        ("a.csv", '2,b,"2\n3,PRIVATE,3"', {}, "line 3 with the next 1 line has a value of several"),
        ("a.csv", "2,PRIVATE PRIVATE,2", {"maxCharsPerColumn": "9"}, "line 3 has a longer cell"),
        ("a.json", '{"note": "PRIVATE", "x": "two"}', {}, "line 2 has 'two' in the column 'x'"),
        ("a.json", '{"x": {"note": "PRIVATE"}}', {}, "line 2 has an object in the column 'x'"),
        ("a.json", '{"x": 2, "note": PRIVATE}', {}, "line 2 is not valid JSON near character"),
        ("a.json", '{"note": "PRIVATE", "X": 2}', {}, "line 2 has the key 'X'"),
        ("a.json", '"PRIVATE"', {}, "line 2 has a value that is not an object"),
        ("a.json", '{"note": "PRIVATE",\n"x": []}', {"multiLine": "true"}, "line 2 has an array"),
    ],
    ids=range(12),
)
def test_a_reason_quotes_no_unused_column(model, tmp_path, name, bad, options, cause):
    source = tmp_path / name
    source.write_text(f"{CSV if name == 'a.csv' else JSON}{bad}\n")
    job = {"schema": SCHEMA, "keep": ["id"], "input_options": options, "shards": 1}
    with pytest.raises(tfscore.TfScoreError, match=f"{name}, data row 2.*{cause}") as failure:
        model.predict_files(source, tmp_path / "fail", **job)
    assert SECRET not in str(failure.value)
    for policy in ["keep", "skip"]:
        assert model.predict_files(source, tmp_path / policy, on_error=policy, **job).failed_rows
        written = b"".join(contents(tmp_path / policy).values()).decode()
        assert cause in written
        assert SECRET not in written


@pytest.mark.parametrize(
    ("files", "cause"),
    [
        ({"a.csv": CSV, "b.csv": "2,PRIVATE,2\n"}, "b.csv.*header=false"),
        ({"a.csv": "0,PRIVATE\n1,a,1\n2,b,2\n"}, "Line 1 of .* is not the header"),
    ],
)
def test_a_row_in_place_of_a_header_is_not_quoted(model, tmp_path, files, cause):
    for name, text in files.items():
        (tmp_path / name).write_text(text)
    with pytest.raises(tfscore.TfScoreError, match=cause) as failure:
        model.predict_files(tmp_path / "*.csv", tmp_path / "out")
    assert SECRET not in str(failure.value)


def test_a_line_in_a_range_of_a_file_is_found_by_its_byte(model, tmp_path):
    rows = [f"{n},é,{'two' if n == 90 else n}\r\n" for n in range(100)]
    content = "".join(["id,note,x\r\n", *rows]).encode()
    (tmp_path / "a.csv").write_bytes(content)
    model.predict_files(tmp_path / "a.csv", tmp_path / "out", shards=3, on_error="skip")
    (listed,) = map(json.loads, part_lines(tmp_path / "out" / "_errors"))
    assert f"the line at byte {content.index(b'90,')} has 'two'" in listed["reason"]


@pytest.mark.all
def test_the_logs_quote_no_unused_column(lookup, tmp_path):
    (tmp_path / "a.json").write_text(f'{JSON}{{"x": 2, "note": {SECRET}}}\n"{SECRET}"\n')
    job = ["--model", lookup, "--input", tmp_path / "a.json", "--output", tmp_path / "out"]
    result = commands.cli("predict", *job, "--verbose", status=1)
    assert "line 2 is not valid JSON" in result.stderr
    assert SECRET not in result.stdout + result.stderr
