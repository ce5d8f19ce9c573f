"""JSON Lines and CSV as the input of a file job: the clean result, or a message."""

import bz2
import gzip
import json

import pyarrow as pa
import pytest
import tensorflow as tf

import tfscore
from tests.support.jobs import TEXT, lines
from tests.support.models import export
from tests.support.records import part_lines, parts
from tests.support.scoring import identity, refused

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
        {"a.csv": "ID , X \n1,1\n,\n2, 2\n3,3\n,\n,\n"},
        {"a.csv": CSV.replace("\n", "\r")},
        {"a.csv": '"id", "x"\n1, "1"\n2, 2.0\n3, 3e0\n'},
        {"a.csv": "id,x\n1,1\n", "b.csv": "X,note,id\n2,,2\n3,,3\n".encode("utf-32")},
        {"a.csv": gzip.compress(b"id,x\n1,1\n") + gzip.compress(b"2,2\n3,3\n")},
        {"a.tsv": 'id\tx\tnote\n1\t1\t"Great film\n2\t2\t"a" "b\n3\t3\tok\n'},
        {"a.json": JSON.replace("\n", " ", 1)},
        {"a.json": JSON.encode("utf-16")},
        {"10:30.json": JSON.replace("\n", "\r")},
        {"a.csv": "id,x\n1,1,\n2,2,\n3,3,\n"},
        {"a.csv": "id,x,,\n1,1,,\n2,2,,a note\n3,3,,\n"},
        {"a.csv.zst": pa.compress(CSV.encode(), "zstd", asbytes=True)},
        {"a.json.lz4": pa.compress(JSON.encode(), "lz4", asbytes=True)},
    ],
    ids=range(25),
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
            {"input_options": {"locale": "de-DE"}},
        ),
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
        ({"a.csv": "Scores\n\nof May\n" + CSV}, "skipRows=3", {"input_options": {"skipRows": "3"}}),
        ({"a.csv": "sep=,\n" + CSV}, "skipRows=1", {"input_options": {"skipRows": "1"}}),
        (
            {"a.csv": CSV.encode("utf-16-le")},
            "UTF-16LE",
            {"input_options": {"encoding": "UTF-16LE"}},
        ),
        (
            {"a.csv": CSV[5:]},
            "header=false",
            {"input_options": {"header": "false"}, "schema": "id long, x long"},
        ),
        ({"a.csv": "id,x\n1,1\n", "b.csv": "id,z\n2,2\n"}, r"b\.csv.*lacks 'x'", None),
        ({"a.csv": CSV + "4,12D\n"}, "line 5 has '12D' in the column 'x'", None),
        ({"a.csv": "id;x;price\n1;1.000;2,5\n"}, "'price' has numbers with commas", None),
        ({"a.csv.gz": gzip.compress(CSV.encode())[:-11]}, "cut short", None),
        ({"a.csv.zst": pa.compress(CSV.encode(), "zstd", asbytes=True)[:-3]}, "damaged", None),
        ({"a.csv": "id,x\n" + "1,1,\n" * 300 + "2,2,5\n"}, "more cells than the header", None),
        ({"a.csv": "Scores,,\nid,x,z\n1,1,\n"}, "skipRows=1", None),
        ({"a.csv": CSV + "4,NA\n"}, "nullValue=NA", None),
    ],
    ids=range(16),
)
def test_an_odd_file_is_refused_with_a_cure_that_works(model, tmp_path, files, cause, cure):
    source = folder_of(tmp_path, files)
    with pytest.raises(tfscore.TfScoreError, match=cause):
        model.predict_files(source, tmp_path / "out", **TEXT)
    if cure:
        model.predict_files(source, tmp_path / "out", **cure, **TEXT)
        assert part_lines(tmp_path / "out") == lines([1, 2, 3])


def test_columns_in_another_order_are_found_in_any_file(model, tmp_path):
    files = {f"{i:03}.csv": "x,id\n1,2\n" if i == 77 else CSV for i in range(100)}
    model.predict_files(folder_of(tmp_path, files), tmp_path / "out", **TEXT)
    assert part_lines(tmp_path / "out") == [*lines([1, 2, 3]) * 77, "2 3", *lines([1, 2, 3]) * 22]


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


def test_a_tsv_of_one_column_may_hold_commas(model, tmp_path):
    source = folder_of(tmp_path, {"a.tsv": "x\n1\n2,000\n3\n"})
    model.predict_files(source, tmp_path / "out", input_options={"locale": "en-US"}, shards=1)
    assert len(part_lines(tmp_path / "out")) == 3


def test_an_object_that_does_not_fit_costs_no_other_of_its_array(model, tmp_path):
    rows = [{"id": 1, "x": 1}, {"id": 2, "x": "two"}, {"id": 3, "x": 3}]
    source, out = folder_of(tmp_path, {"a.json": json.dumps(rows)}), tmp_path / "out"
    model.predict_files(source, out, schema="id long, x long", on_error="skip", **TEXT)
    assert part_lines(out) == lines([1, 3])


def test_a_json_string_may_pass_the_limit_of_sparks_parser(model, tmp_path):
    content = json.dumps({"id": 1, "x": 1, "photo": "a" * 20_100_000})
    model.predict_files(folder_of(tmp_path, {"a.json": content}), tmp_path / "out", **TEXT)
    assert part_lines(tmp_path / "out") == lines([1])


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
        ("a.csv", CSV, '4,"4'),
        ("a.json", JSON, '{"id": 4, "x": 4} and more'),
    ],
    ids=["cut", "json type", "csv type", "extra field", "open quote", "sequel"],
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
    assert f"line {len(clean.splitlines()) + 1} " in listed["reason"]

    model.predict_files(source, tmp_path / "kept", on_error="keep", **options)
    kept = [json.loads(line) for line in part_lines(tmp_path / "kept")]
    assert [row["y"] for row in kept] == [3, 6, 9, None]
    assert kept[3]["_error"] in listed["reason"]


def test_a_kept_column_has_a_type_only_where_that_loses_nothing(model, tmp_path):
    typed = {"whole": [7, -(2**40)], "real": [0.1, 1234.5], "flag": [True, False]}
    texts = [
        ["00501", "90210"],
        ["12D", "7F"],
        ["12E3", "7E10"],
        ["1.10", "1.1"],
        ["1", "2.5"],
        ["+4915112345", "+331234"],
        ["10:30", "2024-01-02 03:04:05"],
        ["2024-03", "2024-3-4"],
        ["2024-02-29", "1500-01-01"],
        ["TRUE", "false"],
        ["12345678901234567890123", "0.1234567890123456789"],
        [" 1", "NaN"],
    ]
    columns = {**typed, **{f"text{at}": cells for at, cells in enumerate(texts)}}
    rows = [{name: cells[at] for name, cells in columns.items()} for at in range(2)]
    cells = [[v if isinstance(v, str) else json.dumps(v) for v in row.values()] for row in rows]
    content = "".join(
        ",".join(row) + "\n" for row in [["x", *columns], *(["1", *c] for c in cells)]
    )
    model.predict_files(folder_of(tmp_path, {"a.csv": content}), tmp_path / "out", keep=[*columns])
    assert part_lines(tmp_path / "out") == [
        json.dumps({**row, "y": 3}, separators=(",", ":")) for row in rows
    ]


def test_a_fed_column_is_text_or_a_number_as_its_input_is(spark, tmp_path):
    def joined(code, month, empty):
        return {"y": code + tf.strings.as_string(month + empty)}

    number, text = tf.TensorSpec([None], tf.int64), tf.TensorSpec([None], tf.string)
    model = tfscore.load(export(tmp_path / "m", joined, [], code=text, month=number, empty=number))
    source = folder_of(tmp_path, {"a.csv": "code,month,empty\n+1.50,07,\n"})
    model.predict_files(source, tmp_path / "out", feed={"empty": "coalesce(empty, 1)"})
    assert part_lines(tmp_path / "out") == ['{"y":"+1.508"}']


@pytest.mark.parametrize("name", ["a.csv", "a.json"])
def test_bytes_that_do_not_decode_are_an_error_wherever_they_lie(model, tmp_path, name):
    form = '{{"id": "{}", "x": 1}}\n' if name == "a.json" else "{},1\n"
    text = "id,x\n" * (name == "a.csv") + form.format("a" * 99) * 3000 + form.format("“Zoë”€")
    source = folder_of(tmp_path, {name: text.encode("cp1252")})
    with pytest.raises(tfscore.TfScoreError, match=f"{name} has bytes.*option encoding"):
        model.predict_files(source, tmp_path / "out", on_error="skip", schema="id string, x long")
    named = {"encoding": "windows-1252"}
    model.predict_files(source, tmp_path / "out", input_options=named, **TEXT)
    assert part_lines(tmp_path / "out")[-1] == "“Zoë”€ 3"


@pytest.mark.parametrize(
    ("name", "content", "options", "expected"),
    [
        ("a.csv", "id::x\n'a::b'::1\n", {"Delimiter": "::", "quote": "'"}, "a::b"),
        ("a.csv", "id,x~a,1~", {"lineSep": "~"}, "a"),
        ("a.csv", "id,x\nNA,1\n", {"nullValue": "NA"}, None),
        ("a.csv", "id,x\n31.01.2024,1\n", {"dateFormat": "dd.MM.yyyy"}, "2024-01-31"),
        (
            "a.csv",
            "id,x\n31.01.2024 10h,1\n",
            {"timestampFormat": "dd.MM.yyyy HH'h'", "timeZone": "Asia/Tokyo"},
            "2024-01-31T01:00:00.000000Z",
        ),
        ("a.csv", "id,x\n7,1\n", {"inferSchema": "false"}, "7"),
        ("a.csv", "id,x\n a ,1\n", {"ignoreTrailingWhiteSpace": "true"}, " a"),
        ("a.csv", 'id,x\n"a",1\n', {"quote": ""}, '"a"'),
        ("a.csv", 'id,x\n"Great" film,1\n', {}, '"Great" film'),
        (
            "a.csv",
            'id,x\n"a"b"c",1\n',
            {"unescapedQuoteHandling": "STOP_AT_CLOSING_QUOTE"},
            'a"b"c',
        ),
        (
            "a.json",
            "// note\n{id: 7, x: 1}",
            {"allowComments": "true", "allowUnquotedFieldNames": "true"},
            7,
        ),
    ],
    ids=range(11),
)
def test_sparks_reader_options_apply(model, tmp_path, name, content, options, expected):
    source = folder_of(tmp_path, {name: content})
    model.predict_files(source, tmp_path / "out", input_options=options, keep=["id"])
    assert [json.loads(line) for line in part_lines(tmp_path / "out")] == [{"id": expected, "y": 3}]


@pytest.mark.parametrize("gap", ["", "\n"], ids=["close", "blank line"])
def test_a_tsv_quote_that_could_join_rows_is_not_guessed_at(model, tmp_path, gap):
    source = folder_of(tmp_path, {"a.tsv": f'x\tid\n1\t"Great\n{gap}2\tbad\n3\tdisk 5"\n'})
    with pytest.raises(tfscore.TfScoreError, match="one row or several"):
        model.predict_files(source, tmp_path / "out", **TEXT)
    assert model.predict_files(source, tmp_path / "out", input_options={"quote": ""}).rows == 3


def test_an_unnamed_column_does_not_let_a_schema_swap_the_others(model, tmp_path):
    folder = folder_of(tmp_path, {"a.csv": ",x,id\n0,1,2\n"})
    model.predict_files(folder, tmp_path / "out", schema="n long, id long, x long", **TEXT)
    assert part_lines(tmp_path / "out") == ["2 3"]


def scored(model, source, **options):
    out = source.with_name("out")
    model.predict_files(source, out, mode="overwrite", **options)
    return [json.loads(line) for line in part_lines(out)]


def test_an_unnamed_column_stands_for_no_named_one(model, tmp_path):
    with refused("lacks 'x'"):
        scored(model, folder_of(tmp_path, {"a.csv": ",id,X1\n0,b,7\n"}), schema="x long, id string")


def test_a_first_row_is_never_skipped_for_a_header_on_a_guess(model, tmp_path):
    source = folder_of(tmp_path, {"a.csv": "a,1\nb,2\n"})

    def ids(**options):
        rows = scored(model, source, schema="id string, x long", keep=["id"], input_options=options)
        return [row["id"] for row in rows]

    for options in [{}, {"enforceSchema": "true"}]:
        with refused("header=false", "header=true"):
            ids(**options)
    assert ids(header="false") == ["a", "b"]
    assert ids(header="true", enforceSchema="true") == ["b"]


def test_a_star_loses_no_column_of_a_later_file(model, tmp_path):
    source = folder_of(tmp_path, {"a.csv": "id,x\n1,1\n", "b.csv": "id,x,note\n2,2,rare\n"})
    with refused("b.csv has a column 'note'", "Name the columns"):
        scored(model, source, keep=["*"])
    assert len(scored(model, source, keep=["id", "x"])) == 2


@pytest.mark.parametrize(("x", "tags"), [("1.500", "1,2,3"), ("0.125", "4,5"), ("1.5", "4,5")])
def test_commas_in_another_column_do_not_question_a_sure_point(spark, tmp_path, x, tags):
    model = identity(tmp_path, [None])
    source = folder_of(tmp_path, {"a.tsv": f"x\ttags\n{x}\t{tags}\n"})
    assert scored(model, source) == [{"y": float(x)}]
    if x == "0.125":
        with refused("0.125"):
            scored(model, source, schema="x decimal(9,3)", input_options={"locale": "de-DE"})


def test_one_column_may_hold_what_looks_like_a_separator(spark, tmp_path):
    model, texts = identity(tmp_path, [None], tf.string), ["Action|Comedy", "Drama|War"]
    source = folder_of(tmp_path, {"a.csv": "\n".join(["genres", *texts])})
    with refused("one column, set sep", "skipRows"):
        scored(model, source)
    for cure in [{"input_options": {"sep": "^", "header": "true"}}, {"feed": {"x": "genres"}}]:
        assert [row["y"] for row in scored(model, source, **cure)] == texts


@pytest.mark.parametrize("escape", ["\\", '"'])
def test_sparks_backslashes_come_back_as_they_were(spark, model, tmp_path, escape):
    texts = ["C:\\dir\\a, b", "x\\y", "a\0, b"]
    rows = spark.createDataFrame([(1, text) for text in texts], "x long, t string").coalesce(1)
    rows.write.csv(str(tmp_path / "in"), header=True, escape=escape)
    assert [row["t"] for row in scored(model, tmp_path / "in", keep=["t"])] == texts


def test_a_kept_json_column_is_text_where_a_type_would_lose_a_value(model, tmp_path):
    content = (
        '{"x": 1, "sum": 12345678901234567.89, "n": 9007199254740993, "zip": 1, "l": [1],'
        ' "p": 0.30000000000000004}\n{"x": 2, "sum": 1.5, "n": 1.5, "zip": "", "l": "", "p": 1}\n'
    )
    rows = scored(model, folder_of(tmp_path, {"a.json": content}), keep=["*"])
    assert {key: [row[key] for row in rows] for key in rows[0]} == {
        "x": [1, 2],
        "sum": ["12345678901234567.89", "1.5"],
        "n": ["9007199254740993", "1.5"],
        "zip": ["1", ""],
        "l": ["[1]", ""],
        "p": [0.1 + 0.2, 1],
        "y": [3, 6],
    }


def test_a_json_key_in_another_case_is_never_a_null(model, tmp_path):
    source = folder_of(tmp_path, {"a.json": '{"x": 1, "X": 5, "ID": "a", "o": {"Id": 0}}\n'})
    with refused("has the key 'ID' and not 'id'"):
        scored(model, source, schema="x long, id string", keep=["id"])
    assert scored(model, source, schema="x long, ID string", keep=["ID"]) == [{"ID": "a", "y": 3}]


def test_a_star_does_not_change_the_advice(spark, tmp_path):
    source = folder_of(tmp_path, {"a.csv": "a,b,c\n7,1.10,2\n8,3,2.5\n"})
    with refused("x=concat(a, b, c)"):
        scored(identity(tmp_path, [None, 3]), source, keep=["*"])


def test_a_decimal_comma_past_the_sample_is_not_dropped(model, tmp_path):
    folder = folder_of(tmp_path, {"a.csv": "id;x\n" + "1;1\n" * 70_000 + "2;1,5\n"})
    with pytest.raises(tfscore.TfScoreError, match="decimal commas"):
        model.predict_files(folder, tmp_path / "out", **TEXT)
