"""Exports a Keras file once, in a process of its own: the caller never imports TensorFlow."""

from __future__ import annotations

import hashlib
import importlib.metadata
import json
import os
import pkgutil
import subprocess
import sys
from pathlib import Path

from tfscore import _cache
from tfscore._errors import TfScoreError

# An export depends on these packages, and on these files of ours.
_PACKAGES = "keras", "tf-keras", "keras-hub", "tensorflow", "tensorflow-cpu", "tensorflow-text"
_CODE = (
    *("_comparison.py", "_exporter.py", "_keras.py", "_keras_inputs.py", "_made_up.py"),
    *("_module.py", "_predict.py", "_saved_model.py"),
)
COMMAND = [sys.executable, "-c", f"import sys, {__name__} as this; this.main(*sys.argv[1:])"]


def export(source: Path, name: str) -> tuple[Path, str]:
    """The SavedModel of a file or a folder, and the source's fingerprint. `name` is for errors."""
    try:
        fingerprint = _cache.digest(source)
    except OSError as error:
        raise TfScoreError(f"Cannot read {name}: {error}", "io") from None
    key = f"export-{hashlib.sha256(json.dumps([fingerprint, *_tools()]).encode()).hexdigest()[:32]}"
    if found := _cache.find(key):
        return found, fingerprint
    with _cache.draft() as folder:
        run_exporter("tfscore._exporter", source, folder, name)
        if _cache.digest(source) != fingerprint:
            raise TfScoreError(f"{name} changed while it was exported. Load it again.", "model")
        return _cache.keep(folder, key), fingerprint


def environment() -> dict[str, str]:
    """What makes a new Python import the packages that this one would."""
    return {"PYTHONPATH": os.pathsep.join(filter(None, sys.path))}


def _tools() -> list[str]:
    def version(package: str) -> str:
        try:
            return importlib.metadata.version(package)
        except importlib.metadata.PackageNotFoundError:
            return ""

    # By way of the loader, since spark-submit may have this package in a zip file.
    code = [pkgutil.get_data("tfscore", name) or b"" for name in _CODE]
    return [*map(version, _PACKAGES), hashlib.sha256(b"".join(code)).hexdigest()]


def run_exporter(module: str, source: Path, folder: Path, name: str) -> None:
    """Runs `module` in a new Python, which writes the SavedModel to `folder`."""
    refusal = folder.with_name("refusal.txt")
    done = subprocess.run(
        [sys.executable, "-m", module, source, folder, refusal],
        env={**os.environ, **environment()},
        stdin=subprocess.DEVNULL,
        stdout=subprocess.DEVNULL,
        stderr=subprocess.PIPE,
    )
    if refusal.exists():
        raise TfScoreError(f"Cannot export {name}. {refusal.read_text(encoding='utf-8')}")
    if done.returncode != 0:
        last = done.stderr[-2000:].decode(errors="replace")
        raise TfScoreError(
            f"The Python that exported {name} ended with status {done.returncode}; -9 usually "
            f"means too little memory. It last wrote:\n{last}",
            "failed",
        )


def main(source: str, name: str, reply: str) -> None:
    """`export` for the commands, which read its outcome from the file `reply`."""
    try:
        folder, fingerprint = export(Path(source), name)
        answer = {"export": f"file:{folder}", "fingerprint": fingerprint}
    except TfScoreError as error:
        answer = {"error": str(error), "kind": error.kind}
    Path(reply).write_text(json.dumps(answer))
