"""Downloads what MLflow keeps, with the user's own client and its credentials."""

from __future__ import annotations

import contextlib
import re
import sys
from pathlib import Path

from tfscore import _cache
from tfscore._errors import TfScoreError, export_command

_MISTAKES = {"RESOURCE_DOES_NOT_EXIST", "INVALID_PARAMETER_VALUE", "NOT_FOUND"}
_REGISTERED = re.compile(
    r"(?P<registry>models:(?://(?P<profile>[^/]*))?)/(?P<name>[^/@]+)"
    r"(?:@(?P<alias>[^/]+)|/(?P<number>[0-9]+)|/(?P<stage>[^/]+))(?P<inside>/.*)?"
)
# Where the JVM reads the version. Only some releases of MLflow write this file themselves.
_REGISTRATION = "registered_model_meta"


def is_uri(location: str) -> bool:
    """Whether only MLflow's client can tell where it is."""
    return location.startswith(("models:/", "runs:/"))


def download(uri: str) -> Path:
    """A local copy, with its version among its files."""
    try:
        from mlflow.artifacts import download_artifacts
    except ImportError as error:
        raise TfScoreError(
            f"{redacted(uri)} is kept by MLflow, which this Python cannot import ({error}). "
            f"Run `pip install mlflow-skinny`, or {export_command(redacted(uri))} where MLflow is "
            "installed."
        ) from None
    with _cache.draft() as folder:
        try:
            with contextlib.redirect_stdout(sys.stderr):
                pinned, version = _pin(uri)
                found = download_artifacts(artifact_uri=pinned, dst_path=str(folder))
        except Exception as error:  # Each store and each file system raises its own.
            code = getattr(error, "error_code", None)
            raise TfScoreError(
                redacted(
                    f"MLflow cannot download {uri}: {str(error).rstrip('.')}. Check the name, and "
                    "the registry that MLFLOW_TRACKING_URI or MLFLOW_REGISTRY_URI selects."
                ),
                "usage" if code in _MISTAKES or isinstance(error, LookupError) else "io",
            ) from None
        inside = Path(found).resolve().relative_to(folder)
        if (folder / inside).is_dir():
            (folder / inside / _REGISTRATION).unlink(missing_ok=True)
            if version is not None:
                (folder / inside / _REGISTRATION).write_text(f"model_version: '{version}'\n")
        return _cache.keep(folder, f"mlflow-{_cache.digest(folder)}") / inside


def _pin(uri: str) -> tuple[str, int | None]:
    """The URI with a number in place of an alias or a stage, and that number."""
    from mlflow.tracking import MlflowClient

    if (parts := _REGISTERED.fullmatch(uri.rstrip("/"))) is None:
        return uri, None
    name, stage = parts["name"], parts["stage"]
    if parts["number"]:
        return uri, int(parts["number"])
    # As in models://profile@databricks/name, which is in another workspace's registry.
    profile, _, host = (parts["profile"] or "").rpartition("@")
    client = MlflowClient(registry_uri=f"{host}://{profile}" if profile else host or None)
    if parts["alias"]:
        found = [client.get_model_version_by_alias(name, parts["alias"])]
    else:
        found = client.get_latest_versions(name, None if stage.lower() == "latest" else [stage])
    if not found:
        raise LookupError(f"'{name}' has no version in the stage {stage}")
    version = max(int(each.version) for each in found)
    return f"{parts['registry']}/{name}/{version}{parts['inside'] or ''}", version


def redacted(text: str) -> str:
    """The script downloads before there is a JVM, whose rule this follows."""
    return re.sub(r"(://\S*?\?)\S*=\S*", r"\1***", re.sub(r"://[^\s/:]*:\S*@", "://***@", text))
