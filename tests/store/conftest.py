import secrets

import pytest

from fanfold.store.redis import RedisStore
from fanfold.store.sqlite import SqliteStore


@pytest.fixture(params=["sqlite", "redis"])
async def connect(request, tmp_path):
    """Opens the same store as often as it is called, as separate processes would."""
    namespace, opened = f"test-{secrets.token_hex(4)}", []

    def connect():
        if request.param == "sqlite":
            opened.append(SqliteStore(tmp_path))
        else:
            opened.append(RedisStore(request.getfixturevalue("redis_server").url, namespace))
        return opened[-1]

    yield connect
    for store in opened:
        await store.close()


@pytest.fixture
async def store(connect):
    store = connect()
    for runner in ("a", "b"):
        await store.take_lease(runner, 600, b"report")
    return store
