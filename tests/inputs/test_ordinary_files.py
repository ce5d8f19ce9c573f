"""What people and spreadsheets leave in a folder gives the right rows, or says what is unclear."""

import io
import json
import zipfile

import pandas as pd
import pytest
import tensorflow as tf

from tests.support.records import example, part_lines, write_records
from tests.support.scoring import identity, model_of, refused

TABLE = "id,x\n1,a\n2,b\n"
# How Thumbs.db and .xls start.
COMPOUND_FILE = b"\xd0\xcf\x11\xe0\xa1\xb1\x1a\xe1" + bytes(64)


@pytest.fixture(scope="module")
def number(spark, tmp_path_factory):
    return identity(tmp_path_factory.mktemp("number"), [None], tf.float64)


@pytest.fixture(scope="module")
def text(spark, tmp_path_factory):
    return identity(tmp_path_factory.mktemp("text"), [None], tf.string)


@pytest.fixture
def folder(tmp_path):
    def write(files):
        (tmp_path / "in").mkdir(exist_ok=True)
        for name, content in files.items():
            data = content.encode() if isinstance(content, str) else content
            (tmp_path / "in" / name).write_bytes(data)
        return tmp_path / "in"

    return write


@pytest.fixture
def scores(tmp_path):
    def score(model, source, **options):
        model.predict_files(source, tmp_path / "out", mode="overwrite", shards=1, **options)
        return [json.loads(line)["y"] for line in part_lines(tmp_path / "out")]

    return score


@pytest.mark.parametrize(
    ("content", "sep"),
    [
        ("x,total\n1.250,1.250.000\n950,12\n", ","),
        ('x,price\n1.250,"2,5"\n950,n/a\n', ","),
        ("x;price\n1.250;1.234,50 €\n950;-\n", ";"),
        ("x;id\n1.250;a\n1.250.000;b\n", ";"),
    ],
    ids=range(4),
)
def test_a_dot_that_groups_thousands_is_never_a_point(number, folder, scores, content, sep):
    source = folder({"a.csv": content})
    expected = list(pd.read_csv(source / "a.csv", sep=sep, thousands=".", decimal=",").x)
    german = {"input_options": {"locale": "de-DE"}}
    for job in [{}, {"schema": "x double"}, {"schema": "x double", **german}]:
        with refused("Column 'x'", "may group thousands", "locale=de-DE", "decimal"):
            scores(number, source, on_error="skip", **job)
    assert scores(number, source, **german) == expected
    assert scores(number, source, schema="x decimal(12,2)", **german) == expected
    for job in [{}, {"schema": "x double"}]:
        english = {"input_options": {"locale": "en-US"}, "on_error": "skip"}
        assert scores(number, source, **english, **job)[0] == 1.25


def test_a_file_that_is_read_once_under_a_schema_is_sampled_for_such_dots(number, folder, scores):
    source = folder({"a.csv": "x,total\n1.250,1.250.000\n"})
    with refused("may group thousands"):
        scores(number, source, schema="x double", input_options={"multiLine": "true"})


def test_a_column_of_grouped_numbers_names_the_locale(number, folder, scores):
    source = folder({"a.csv": "x,id\n1.250.000,a\n"})
    with refused("dots between thousands", "de-DE"):
        scores(number, source)
    assert scores(number, source, input_options={"locale": "de-DE"}) == [1_250_000]


@pytest.mark.parametrize("other", ["192.168.100.200", "31.12.2024", '"1,250"', '"1,250.50"'])
def test_a_point_stands_unless_another_cell_speaks_against_it(number, folder, scores, other):
    assert scores(number, folder({"a.csv": f"x,other\n1.250,{other}\n"})) == [1.25]


@pytest.mark.parametrize("cell", ["12%", "12.5 %", "$12", "12 €"])
def test_a_sign_beside_a_number_is_named(number, folder, scores, cell):
    for more in ["", "2,7\n"]:
        with refused(f"line 2 has '{cell}' in the column 'x'", "percent or currency", "plain"):
            scores(number, folder({"a.csv": f"id,x\n1,{cell}\n{more}"}))
    assert scores(number, folder({"a.csv": "id,x\n1,0.12\n"})) == [0.12]


def test_the_first_line_of_a_lone_column_is_not_guessed_at(spark, text, folder, scores):
    source = folder({"a.csv": "Came late\nGreat value\n"})
    with refused("a.csv has one column", "'Came late'", "header=false", "header=true"):
        scores(text, source)
    for header in ["false", "true"]:
        expected = [row[0] for row in spark.read.csv(str(source), header=header).collect()]
        assert scores(text, source, input_options={"header": header}) == expected


def test_a_lone_columns_header_is_taken_where_it_is_plain(text, number, folder, scores):
    assert scores(text, folder({"a.csv": "X\na\n"})) == ["a"]
    assert scores(number, folder({"a.csv": "age\n30\n"})) == [30]
    assert scores(text, folder({"a.csv": "review\na\n"}), keep=["review"]) == ["a"]
    assert scores(text, folder({"b.csv": "review\nb\n"})) == ["a", "b"]


@pytest.mark.parametrize(("name", "content"), [("rows.csv", TABLE), ("rows.txt", "a\nb\n")])
def test_backups_and_notes_are_no_rows(text, folder, scores, name, content):
    copies = [f"{name}~", f"{name}.~1~", f"#{name}#", f"{name}.bak", f"{name}.orig", "rows.BAK"]
    notes = ["README", "README.md", "readme.txt", "LICENSE", "desktop.ini", "~$rows.xlsx"]
    files = dict.fromkeys([name, *copies], content) | dict.fromkeys(notes, "# About\nthese\n")
    source = folder({**files, "Thumbs.db": COMPOUND_FILE})
    for form in [source, source / "*", sorted(source.iterdir())]:
        assert scores(text, form) == ["a", "b"]
    assert scores(text, source, input_format="binary") == [content]


def test_windows_thumbnails_are_no_photo(spark, text, folder, tmp_path):
    source = folder({"_DSC0001.JPG": b"\xff\xd8\xff\xe0", "Thumbs.db": COMPOUND_FILE})
    text.predict_files(source, tmp_path / "out", keep=["_file"], fetch={"y": "binary(y)"})
    (row,) = map(json.loads, part_lines(tmp_path / "out"))
    assert row["_file"].endswith("_DSC0001.JPG")


def test_the_data_source_takes_thumbnails_for_no_damage(spark, folder):
    source = folder({"Thumbs.db": COMPOUND_FILE})
    write_records(source / "a.tfrecord", [example(x=1)])
    reader = spark.read.format("tfrecord")
    with refused("Thumbs.db is no tfrecord file", "pathGlobFilter", kind=Exception):
        reader.load(str(source)).collect()
    assert reader.load(str(source), pathGlobFilter="*.tfrecord").first().x == 1


def test_a_stray_is_read_if_it_is_asked_for(text, folder, scores):
    source = folder({"README.txt": "about\n"})
    with refused("holds no data", "README.txt", "pathGlobFilter", "{*,README.txt}"):
        scores(text, source)
    folder({"a.txt": "a\n"})
    assert scores(text, source / "README.txt") == ["about"]
    both = {"pathGlobFilter": "{*,README.txt}"}
    assert scores(text, source, input_options=both) == ["about", "a"]


def test_a_readme_among_documents_is_one_of_them(text, folder, scores):
    source = folder({"README.md": "about", "guide.md": "how"})
    assert scores(text, source, input_format="binary") == ["about", "how"]


def test_a_workbook_is_named_as_one(text, folder, scores):
    workbook = io.BytesIO()
    with zipfile.ZipFile(workbook, "w") as archive:
        archive.writestr("xl/workbook.xml", "<workbook/>")
    files = {"a.xlsx": workbook.getvalue(), "b.csv": workbook.getvalue(), "c.csv": COMPOUND_FILE}
    source = folder({**files, "saved.csv": TABLE.replace("\n", "\r\n").encode("utf-8-sig")})
    for name in files:
        for job in [{}, {"input_format": "csv"}]:
            with refused(name, "workbook", "CSV UTF-8"):
                scores(text, source / name, **job)
    with refused("a.xlsx", "pathGlobFilter"):
        scores(text, source)
    assert scores(text, source, input_options={"pathGlobFilter": "saved.*"}) == ["a", "b"]


@pytest.mark.parametrize("encoding", ["cp1252", "utf-16"])
def test_excels_table_with_tabs_is_no_lines_of_text(text, number, folder, scores, encoding):
    source = folder({"a.txt": "name\tx\r\nZoë\t1.5\r\n".encode(encoding)})
    for model in [text, number]:
        with refused("a.txt has tabs", "input_format", "csv for a table"):
            scores(model, source)
    options = {"encoding": "windows-1252"} if encoding == "cp1252" else {}
    assert scores(number, source, input_format="csv", input_options=options) == [1.5]


def test_lines_of_text_may_hold_tabs(text, folder, scores, tmp_path):
    source = folder({"a.txt": "key\tvalue\n1\t2\n"})
    for job in [{}, {"feed": {"x": "value"}, "keep": ["value"]}, {"feed": {"x": "_record"}}]:
        assert scores(text, source, **job) == ["key\tvalue", "1\t2"]
    pairs = model_of(tmp_path, lambda x: {"y": x[:, 0]}, x=tf.TensorSpec([None, 2]))
    with refused("a.txt has tabs"):
        scores(pairs, source)
    assert scores(text, folder({"a.txt": "x\ty\n"}), input_format="text") == ["x\ty"]
