import pytest


@pytest.fixture
def here(tmp_path, monkeypatch):
    """An empty working directory, so that ids and messages have short paths."""
    monkeypatch.chdir(tmp_path)
    return tmp_path.relative_to(tmp_path)
