"""Answers `--help` and `--version` from the jar, which spares the seconds that a JVM takes."""

from __future__ import annotations

import re
import zipfile
from collections.abc import Sequence

from tfscore import _jars


def answer(arguments: Sequence[str]) -> str | None:
    """What io.tfscore.Main would print, or None if that takes running it."""
    if list(arguments) == ["--version"]:
        manifest = _read("META-INF/MANIFEST.MF") or ""
        found = re.search(r"Implementation-Version: (\S+)", manifest)
        return f"tfscore {found[1]}\n" if found else None
    page = _page(*arguments) if arguments else None
    return None if page is None else _read(f"io/tfscore/help/{page}.txt")


def _page(first: str, *rest: str) -> str | None:
    if first in ("--help", "-h", "help") and not rest:
        return "tfscore"
    if first == "help" and len(rest) == 1:
        return f"tfscore-{rest[0]}"
    return f"tfscore-{first}" if "--help" in rest or rest == ("-h",) else None


def _read(name: str) -> str | None:
    if (jar := _jars.newest_jar()) is None:
        return None
    try:
        with zipfile.ZipFile(jar) as archive:
            return archive.read(name).decode()
    except (KeyError, OSError, zipfile.BadZipFile):
        return None
