import pytest


@pytest.fixture
def provider(provider, monkeypatch):
    """The loopback provider, configured for this process too."""
    for name, value in provider.env.items():
        monkeypatch.setenv(name, value)
    return provider
