"""Downloads from the Hugging Face Hub, with the user's own client, its token and its cache."""

from __future__ import annotations

import dataclasses
import fnmatch
import hashlib
import json
import mmap
import os
import posixpath
import re
import shutil
import sys
from pathlib import Path
from typing import Any
from urllib.parse import unquote

from tfscore import _cache
from tfscore._errors import TfScoreError, export_command

_URI = re.compile(
    r"hf://(?P<repo>[\w.-]+/[\w.-]+)(?:@(?P<revision>refs/pr/\d+|[^/]+))?(?:/(?P<file>.+\.onnx))?/?"
)
# The values of `model_type` that the JVM builds from safetensors.
_ENCODERS = "bert", "camembert", "distilbert", "mpnet", "roberta", "xlm-roberta"
_CONFIG, _WEIGHTS, _INDEX = "config.json", "model.safetensors", "model.safetensors.index.json"
_EXPORTS = "onnx/model.onnx", "model.onnx"
_COMPANIONS = (
    *(_CONFIG, "config_sentence_transformers.json", "modules.json", "sentence_*_config.json"),
    *("tokenizer.json", "tokenizer_config.json", "special_tokens_map.json", "added_tokens.json"),
    "preprocessor_config.json",
)
_VOCABULARY = "vocab.txt"
# An empty file stands for one of these that is of no use, so that the JVM can say why.
_UNUSED_WEIGHTS = _WEIGHTS, "pytorch_model.bin"
# A tensor's entry `location` in an ONNX file, up to the length of its value.
_LOCATION = re.compile(rb"\n\x08location\x12([\x00-\x7f]|[\x80-\xff][\x00-\x7f])")
_COMMAND = [sys.executable, "-c", f"import sys, {__name__} as this; this.main(*sys.argv[1:])"]


@dataclasses.dataclass(frozen=True)
class Download:
    """A folder with the files of one model, and no others."""

    # With the commit as its revision.
    uri: str
    folder: Path
    # The URI of the repository's ONNX export, if the folder has safetensors in its place.
    fallback: str | None


def is_uri(location: str) -> bool:
    """Whether only the Hub's client can tell where it is."""
    return location.startswith("hf://")


def download(uri: str) -> Download:
    """Pins the revision, and gets what the client's cache lacks of the files that are needed."""
    if (parts := _URI.fullmatch(uri)) is None:
        raise TfScoreError(
            f"{uri} does not name a model on the Hugging Face Hub. Write hf://owner/name, "
            "hf://owner/name@revision or hf://owner/name/path/file.onnx."
        )
    try:
        from huggingface_hub import HfApi
    except ImportError as error:
        raise TfScoreError(
            f"{uri} needs huggingface_hub, which this Python cannot import ({error}). "
            f"Run `pip install huggingface_hub`, or {export_command(uri)} where it is installed."
        ) from None
    try:
        repository = _Repository(HfApi(), parts["repo"], unquote(parts["revision"] or "main"))
        return _download(repository, parts["file"])
    except TfScoreError:
        raise
    except Exception as error:  # Each release of the client has its own HTTP library.
        raise _explained(uri, error) from None


class _Repository:
    """A repository at one commit. Offline, it has only the files that are in the cache."""

    def __init__(self, api: Any, name: str, revision: str) -> None:
        self._api, self._name = api, name
        # This also records the revision's commit in the cache, for when the Hub is out of reach.
        self._snapshot = Path(
            api.snapshot_download(name, revision=revision, allow_patterns=_CONFIG)
        )
        self._commit = self._snapshot.name
        self.uri = f"hf://{name}@{self._commit}"
        # Why the Hub did not list the files, if it did not.
        self.failure: Exception | None = None
        try:
            # `list_repo_files` would retry for 20 s where the Hub is out of reach.
            listed = api.model_info(name, revision=self._commit).siblings
            names = [each.rfilename for each in listed]
        except Exception as error:
            names, self.failure = list(_cache.files(self._snapshot)), error
        # Only these are ever fetched or written, whatever a mirror lists or a model's files name.
        self.names: set[str] = {each for each in names if not {"", ".."} & set(each.split("/"))}

    def get(self, name: str) -> Path:
        if not (self._snapshot / name).is_file():
            self._api.hf_hub_download(self._name, name, revision=self._commit)
        return self._snapshot / name

    def read(self, name: str, expected: type) -> Any:
        """A JSON file's content. One that is missing or malformed is the JVM's to refuse."""
        try:
            content = json.loads(self.get(name).read_bytes()) if name in self.names else None
        except (json.JSONDecodeError, UnicodeDecodeError):
            content = None
        return content if isinstance(content, expected) else expected()

    def matching(self, folder: str, *patterns: str) -> list[str]:
        """The files directly in `folder` whose own names match a pattern."""
        beside = [name for name in sorted(self.names) if posixpath.dirname(name) == folder]
        return [
            name
            for name in beside
            if any(fnmatch.fnmatchcase(posixpath.basename(name), each) for each in patterns)
        ]


def _download(repository: _Repository, chosen: str | None) -> Download:
    names = repository.names
    if chosen is not None and chosen not in names:
        exports = ", ".join(sorted(name for name in names if name.endswith(".onnx"))) or "none"
        raise repository.failure or TfScoreError(
            f"{repository.uri} has no file {chosen}. Its ONNX files are: {exports}."
        )
    # The weights come last, so a cache that has them has the rest, even after an interruption.
    files = _companions(repository, posixpath.dirname(chosen or ""))
    export = chosen or next((name for name in _EXPORTS if name in names), None)
    config = repository.read(_CONFIG, dict)
    is_encoder = config.get("model_type") in _ENCODERS and not config.get("auto_map")
    fallback = None
    if is_encoder and chosen is None and names & {_WEIGHTS, _INDEX}:
        files |= _safetensors(repository)
        fallback = export and f"{repository.uri}/{export}"
    elif export is not None:
        files |= _onnx(repository, export)
    elif repository.failure is not None:
        raise repository.failure
    else:
        files |= _stand_ins(repository, "")
    uri = f"{repository.uri}/{chosen}" if chosen else repository.uri
    return Download(uri, _linked(uri, files), fallback)


def _companions(repository: _Repository, beside: str) -> dict[str, Path | None]:
    """The settings, the tokenizer and sentence-transformers' modules, by their local names."""
    found: dict[str, str] = {}
    # An export in `onnx` belongs to the folder above. One elsewhere may have files of its own.
    for folder in "", re.sub("(^|/)onnx$", "", beside):
        names = repository.matching(folder, *_COMPANIONS)
        if not repository.matching(folder, "tokenizer.json"):
            names += repository.matching(folder, _VOCABULARY)
        found |= {posixpath.basename(name): name for name in names}
    files: dict[str, Path | None] = {name: repository.get(at) for name, at in found.items()}
    for module in repository.read("modules.json", list):
        if isinstance(module, dict) and module.get("path"):
            folder = module["path"]
            names = repository.matching(folder, *_COMPANIONS, _WEIGHTS)
            files |= {name: repository.get(name) for name in names}
            if not repository.matching(folder, _WEIGHTS):
                files |= _stand_ins(repository, folder)
    return files


def _stand_ins(repository: _Repository, folder: str) -> dict[str, Path | None]:
    return dict.fromkeys(repository.matching(folder, *_UNUSED_WEIGHTS))


def _safetensors(repository: _Repository) -> dict[str, Path | None]:
    if _WEIGHTS in repository.names:
        return {_WEIGHTS: repository.get(_WEIGHTS)}
    places = repository.read(_INDEX, dict).get("weight_map")
    named = list(places.values()) if isinstance(places, dict) else []
    shards = [name for name in repository.matching("", "*.safetensors") if name in named]
    return {name: repository.get(name) for name in [_INDEX, *shards]}


def _onnx(repository: _Repository, export: str) -> dict[str, Path | None]:
    """The export as `model.onnx`, and the files that it names as external data."""
    model, locations = repository.get(export), set()
    if model.stat().st_size:
        with model.open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as data:
            for entry in _LOCATION.finditer(data):
                length = sum((byte & 0x7F) << 7 * at for at, byte in enumerate(entry[1]))
                location = data[entry.end() : entry.end() + length].decode(errors="replace")
                locations.add(location.removeprefix("./"))
    files: dict[str, Path | None] = {"model.onnx": model}
    for location in sorted(locations):
        if (name := posixpath.join(posixpath.dirname(export), location)) in repository.names:
            files[location] = repository.get(name)
    return files


def _linked(uri: str, files: dict[str, Path | None]) -> Path:
    """A folder of ours, since the client's also holds whatever other programs have downloaded."""
    key = f"hub-{hashlib.sha256(json.dumps([uri, *sorted(files)]).encode()).hexdigest()[:32]}"
    if found := _cache.find(key):
        return found
    with _cache.draft() as folder:
        for name, file in files.items():
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            if file is None:
                (folder / name).touch()
                continue
            try:
                os.link(file.resolve(), folder / name)
            except OSError:
                shutil.copyfile(file, folder / name)
        return _cache.keep(folder, key)


def _explained(uri: str, error: Exception) -> TfScoreError:
    """By the names of the classes, which have moved between the client's modules."""
    kinds = {kind.__name__ for each in (error, error.__cause__) for kind in type(each).__mro__}
    token = "run `hf auth login` or set HF_TOKEN"
    if "GatedRepoError" in kinds:
        return TfScoreError(f"{uri} is gated. Accept its terms on the Hub, and {token}.")
    if kinds & {"RepositoryNotFoundError", "HFValidationError"}:
        return TfScoreError(
            f"The Hugging Face Hub has no repository for {uri}. Check the name. "
            f"If it is private, {token}."
        )
    if "RevisionNotFoundError" in kinds:
        return TfScoreError(
            f"The repository of {uri} has no such revision. Name a branch, a tag or a commit."
        )
    reason = str(error.__cause__ or error).strip().partition("\n")[0].rstrip(".")
    return TfScoreError(
        f"Cannot download {uri}, and it is not in huggingface_hub's cache: {reason}. Load it once "
        "where the Hub can be reached and HF_HUB_OFFLINE is unset, or run "
        f"{export_command(uri)} there, and copy DIR.",
        "io",
    )


def for_commands(uri: str) -> dict[str, Any]:
    """A download as the commands read it. They have the JVM, so they decide on the fallback."""
    found = download(uri)
    answer: dict[str, Any] = {"uri": found.uri, "path": f"file:{found.folder}"}
    return answer | ({"fallback": [*_COMMAND, found.fallback]} if found.fallback else {})


def main(uri: str, reply: str) -> None:
    """Writes `for_commands`, or its error, to the file `reply`."""
    try:
        answer = for_commands(uri)
    except TfScoreError as error:
        answer = {"error": str(error), "kind": error.kind}
    Path(reply).write_text(json.dumps(answer))
