import pytest

from fanfold.client.connection import AsyncClient
from tests.schedules.bench import Bench


@pytest.fixture
async def bench(embedded, monkeypatch):
    monkeypatch.chdir(embedded.folder)
    async with AsyncClient() as client:
        yield Bench(client)
        embedded.provider.release()
