import pytest

from tests.hub import server
from tests.support import hub


@pytest.fixture
def stored(tmp_path):
    """Gives a stored model's folder, which the test may change."""
    return lambda name: hub.assemble(name, tmp_path / name)


@pytest.fixture
def remote(tmp_path, monkeypatch):
    """An empty `server.Hub`, and empty caches."""
    monkeypatch.setenv("TFSCORE_CACHE_DIR", str(tmp_path / "cache"))
    with server.serve(tmp_path / "client", monkeypatch) as running:
        yield running
