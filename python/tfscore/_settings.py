"""Reads the settings that Spark would start with, so that ours add to them and replace none."""

from __future__ import annotations

import os
import re
from collections.abc import Iterator, Sequence
from pathlib import Path

JARS = "spark.jars"
EXTENSIONS = "spark.sql.extensions"
PYTHON = "spark.tfscore.python"
EXTENSION = "io.tfscore.TfScoreExtension"

_SETTING_OF_FLAG = {"--master": "spark.master", "--jars": JARS}


def with_item(items: str | None, item: str) -> str:
    """A comma-separated list that holds `item` once."""
    present = [each.strip() for each in (items or "").split(",") if each.strip()]
    return ",".join(dict.fromkeys([*present, item]))


def from_arguments(arguments: Sequence[str]) -> dict[str, str]:
    """The settings in the `--conf`, `--master` and `--jars` flags of a command line."""
    settings = {}
    for flag, value in _flags(arguments):
        if flag in _SETTING_OF_FLAG:
            settings[_SETTING_OF_FLAG[flag]] = value
        elif flag == "--conf" and "=" in value:
            key, _, setting = value.partition("=")
            settings[key] = setting
    return settings


def without_settings(arguments: Sequence[str]) -> list[str]:
    """A command line less its `--conf spark.*` flags. spark-submit would ignore other names."""
    kept: list[str] = []
    for argument in arguments:
        if kept[-1:] == ["--conf"] and re.match(r"spark\.[^=]+=", argument):
            kept.pop()
        elif not re.match(r"--conf=spark\.[^=]+=", argument):
            kept.append(argument)
    return kept


def from_defaults(home: Path) -> dict[str, str]:
    """The settings in spark-defaults.conf."""
    file = Path(os.environ.get("SPARK_CONF_DIR", home / "conf")) / "spark-defaults.conf"
    if not file.is_file():
        return {}
    text = re.sub(r"\\\n\s*", "", file.read_text(encoding="utf-8", errors="replace"))
    return dict(re.findall(r"(?m)^[ \t]*(spark\.[^\s=:]+)[ \t]*[=:]?[ \t]*(.*?)\s*?$", text))


def _flags(arguments: Sequence[str]) -> Iterator[tuple[str, str]]:
    for index, argument in enumerate(arguments):
        flag, equals, value = argument.partition("=")
        if equals:
            yield flag, value
        elif index + 1 < len(arguments):
            yield flag, arguments[index + 1]
