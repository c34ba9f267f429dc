import pytest


@pytest.fixture(autouse=True)
def cache(tmp_path, monkeypatch):
    """The folder of the entries."""
    monkeypatch.setenv("SATURA_CACHE_DIR", str(tmp_path / "cache"))
    monkeypatch.delenv("SATURA_CACHE_SIZE", raising=False)
    return tmp_path / "cache" / "sessions"
