"""The tables of settings, options and flags agree with the source, and every link resolves."""

import dataclasses
import re

import pytest

from tests.support import ROOT
from tests.support.markdown import anchors, prose, section, table
from tfscore import Report

PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
GROUPS = {
    "Loading": "loading",
    "Scoring": "scoring",
    "Reading": "reading",
    "Writing": "writing",
    "Table": "tables",
}
# The defaults that are numbers, and how the source writes each.
DEFAULTS = {
    "cache.models": r"DEFAULT_MODELS: u64 = (\d+)",
    "readAhead": r'ReadAheadSetting\)\.getOrElse\("(\w+)"\)',
    "serving.concurrency": r"concurrency\.unwrap_or\((\d+)\)",
    "serving.timeout": r"timeout\.unwrap_or\(Duration::from_secs\((\d+)\)\)",
    "serving.retries": r"retries\.unwrap_or\((\d+)\)",
    "serving.maxMessageBytes": r"size\(MESSAGE_BYTES, ([\d <]+)\)",
}


def source(*patterns):
    return "\n".join(file.read_text() for pattern in patterns for file in ROOT.glob(pattern))


def rows(page, heading, key):
    """The section's table, without backticks, by the cell `key`."""
    found = table(section(source(f"docs/{page}"), heading).replace("`", ""))
    by_key = {row[key]: row for row in found}
    assert len(by_key) == len(found)
    return by_key


def number(text):
    """Of `16`, `60s`, `64m` or `64 << 20`."""
    digits, unit = re.fullmatch(r"(\d+)(?: << )?(\w*)", text).groups()
    return int(digits) << int({"": 0, "s": 0, "m": 20, "g": 30, "t": 40}.get(unit, unit))


@pytest.fixture(scope="module")
def code():
    return source("native/*/src/**/*.rs", "jvm/src/[!t]*/**/*.scala", "python/**/*.py")


@pytest.fixture(scope="module")
def settings():
    return rows("options.md", "Settings", "Setting")


@pytest.fixture(scope="module")
def options():
    """Each option's row, with the name of its group in the source."""
    return {
        name: {**row, "Group": group}
        for heading, group in GROUPS.items()
        for name, row in rows("options.md", f"{heading} options", "Option").items()
    }


def test_the_table_has_the_settings_that_the_code_reads(settings, code):
    assert set(settings) == set(re.findall(r'"(spark\.tfscore\.[\w.]+)"', code))


def test_the_settings_have_the_codes_defaults(settings, code):
    defaults = dict(re.findall(r'"(spark\.tfscore\.limit\.\w+)", ([\d <]+)\)', code))
    for name, pattern in DEFAULTS.items():
        found = re.search(pattern, code)
        assert found, f"update the pattern of {name} in this file"
        defaults[f"spark.tfscore.{name}"] = found[1]
    stated = {name: row["Default"] for name, row in settings.items() if row["Default"][0].isdigit()}
    assert {name: number(text) for name, text in stated.items()} == {
        name: number(text) for name, text in defaults.items()
    }


def test_no_page_names_a_setting_that_does_not_exist(settings):
    named = re.findall(r"spark\.tfscore\.[\w.]*\w(?![\w.]*\*)", source("README.md", "docs/*.md"))
    assert set(named) <= set(settings)


def test_the_table_has_the_options_that_the_calls_take(options):
    rust = source("native/core/src/plan/options.rs")
    groups = {
        name: "writing" if group == "SINK" else group.lower()
        for group, names in re.findall(r"const (\w+): &\[&str\] =\s*&\[([^\]]*)\]", rust)
        for name in re.findall(r'"(\w+)"', names)
    }
    assert {name: row["Group"] for name, row in options.items()} == groups
    assert f"DEFAULT_MAX_ERRORS: i64 = {options['max_errors']['Default']};" in rust


def test_every_flag_is_an_options_or_is_on_a_page_about_the_command(options):
    scala = source("jvm/src/main/scala/io/tfscore/internal/cli/*.scala")
    flags = {f"--{name}" for name in re.findall(r'\b(?:Flag|pairs)\(\s*"([\w-]+)",', scala)}
    of_options = {row["Flag"] for row in options.values()}
    pages = source("docs/cli.md", "docs/migrating.md").replace("_", "-")
    assert of_options <= flags <= of_options | set(re.findall(r"--[\w-]+", pages))


def test_every_feed_and_fetch_is_in_the_manual():
    rust = source("native/core/src/feed/spec/read.rs", "native/core/src/fetch/recipe.rs")
    lists = re.findall(r"const (?:OUTERMOST|PER_ROW|FUNCTIONS): .*\s*=\s*\[([^\]]*)\]", rust)
    assert len(lists) == 3
    shown = re.findall(r"`(\w+)\(", source("docs/columns.md", "docs/photos.md", "docs/text.md"))
    assert set(re.findall(r'"(\w+)"', "".join(lists))) <= set(shown)


def test_the_table_has_the_fields_of_the_report():
    cells = " ".join(rows("python.md", "The report", "Field"))
    assert set(re.findall(r"\w+", cells)) == {field.name for field in dataclasses.fields(Report)}


@pytest.mark.parametrize("page", [*PAGES, ROOT / "CHANGELOG.md"], ids=lambda page: page.name)
def test_every_link_resolves(page):
    def resolves(link):
        path, _, anchor = link.partition("#")
        target = page.parent / path if path else page
        return target.exists() and (not anchor or anchor in anchors(target.read_text()))

    links = re.findall(r"\]\((?!https?:)([^)]*)\)", prose(page.read_text()))
    assert [link for link in links if not resolves(link)] == []


def test_the_readme_lists_every_page():
    listed = section(source("README.md"), "Manual")
    assert [page.name for page in PAGES[1:] if f"(docs/{page.name})" not in listed] == []
