"""The folder in which downloads and exports are kept, under digests of their content."""

from __future__ import annotations

import contextlib
import getpass
import hashlib
import json
import os
import re
import shutil
import tempfile
import time
import uuid
from collections.abc import Iterator
from pathlib import Path

from tfscore._errors import TfScoreError

VARIABLE = "TFSCORE_CACHE_DIR"
_UNUSED_SECONDS = 30 * 24 * 3600
# The user may have other files in the folder.
_ENTRY = re.compile(r"(draft|export|hub|mlflow)-[0-9a-f]{32}")
_CONTENT, _SIZES = "content", "sizes.json"


def files(path: Path) -> dict[str, Path]:
    """The files below a folder by their relative names, in order; a lone file has no name."""
    if not path.is_dir():
        return {"": path}
    walk = os.walk(path, followlinks=True)
    found = sorted(Path(folder, name) for folder, _, names in walk for name in names)
    return {file.relative_to(path).as_posix(): file for file in found}


def digest(path: Path) -> str:
    """The first half of a file's SHA-256, or one of the names and contents in a folder."""
    whole = hashlib.sha256()
    if path.is_dir():
        whole.update(json.dumps([(n, digest(f)) for n, f in files(path).items()]).encode())
    else:
        with path.open("rb") as file:
            while piece := file.read(1 << 20):
                whole.update(piece)
    return whole.hexdigest()[:32]


def find(key: str) -> Path | None:
    """The folder that was kept under `key`, unless a part of it has been lost since."""
    entry = _root() / key
    try:
        if json.loads((entry / _SIZES).read_text()) != _sizes(entry / _CONTENT):
            return None
    except (OSError, ValueError):
        return None
    with contextlib.suppress(OSError):
        entry.touch()
    return entry / _CONTENT


@contextlib.contextmanager
def draft() -> Iterator[Path]:
    """An empty folder for `keep`, which is removed if it is not kept."""
    entry = _root() / f"draft-{uuid.uuid4().hex}"
    try:
        (entry / _CONTENT).mkdir(parents=True)
    except OSError as error:
        raise _unwritable(error) from None
    try:
        yield entry / _CONTENT
    finally:
        shutil.rmtree(entry, ignore_errors=True)


def keep(folder: Path, key: str) -> Path:
    """Moves a draft into place. If another process was first, its folder is the one returned."""
    (folder.parent / _SIZES).write_text(json.dumps(_sizes(folder)))
    entry = folder.parent.with_name(key)
    _remove_unused(entry.parent)
    if entry.exists() and find(key) is None:
        shutil.rmtree(entry, ignore_errors=True)
    try:
        folder.parent.rename(entry)
    except OSError as error:
        if find(key) is None:
            raise _unwritable(error) from None
    return entry / _CONTENT


def _sizes(folder: Path) -> dict[str, int]:
    return {name: file.stat().st_size for name, file in files(folder).items()}


def _remove_unused(root: Path) -> None:
    for entry in root.iterdir():
        with contextlib.suppress(OSError):
            if (
                _ENTRY.fullmatch(entry.name)
                and entry.stat().st_mtime < time.time() - _UNUSED_SECONDS
            ):
                shutil.rmtree(entry)


def _root() -> Path:
    if chosen := os.environ.get(VARIABLE):
        return Path(chosen).expanduser().resolve()
    # A driver on YARN or Kubernetes often has no home that it can write to.
    with contextlib.suppress(OSError, RuntimeError):
        return _private(Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "tfscore"))
    try:
        user = os.getuid() if hasattr(os, "getuid") else getpass.getuser()
        return _private(Path(tempfile.gettempdir(), f"tfscore-cache-{user}"))
    except OSError as error:
        raise _unwritable(error) from None


def _private(folder: Path) -> Path:
    """Whoever can write to the cache chooses which model runs."""
    folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    is_anothers = hasattr(os, "getuid") and folder.stat().st_uid != os.getuid()
    if is_anothers or not os.access(folder, os.W_OK):
        raise PermissionError(f"{folder} is another user's, or read-only")
    return folder.resolve()


def _unwritable(error: OSError) -> TfScoreError:
    return TfScoreError(
        f"Cannot write to the cache of models ({error}). Set {VARIABLE} to a folder of your own.",
        "io",
    )
