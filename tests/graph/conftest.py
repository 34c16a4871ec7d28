import pytest

from tests.provider import Provider


@pytest.fixture(scope="session")
def _graph_provider():
    with Provider() as started:
        yield started


@pytest.fixture
def provider(_graph_provider, monkeypatch):
    """The loopback provider, configured for this process."""
    _graph_provider.reset()
    for name, value in _graph_provider.env.items():
        monkeypatch.setenv(name, value)
    return _graph_provider
