"""One pool of HTTP connections for each event loop. Importing this loads no HTTP library."""

from __future__ import annotations

import asyncio
from collections import Counter
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    import httpx

    from fanfold.drivers.pool import Pool

_pools: dict[asyncio.AbstractEventLoop, Pool] = {}
_users: Counter[asyncio.AbstractEventLoop] = Counter()


def shared_transport() -> httpx.AsyncBaseTransport:
    """The running loop's transport. It follows no redirects and keeps no cookies. Use it within `pool_in_use`."""
    loop = asyncio.get_running_loop()
    pool = _pools.get(loop)
    if pool is None:
        from fanfold.drivers.pool import Pool

        for ended in [other for other in list(_pools) if other.is_closed()]:
            _pools.pop(ended, None)
        pool = _pools[loop] = Pool()
    return pool


@asynccontextmanager
async def pool_in_use() -> AsyncIterator[None]:
    """Keep the running loop's connections open. The last user to leave closes them."""
    loop = asyncio.get_running_loop()
    _users[loop] += 1
    try:
        yield
    finally:
        _users[loop] -= 1
        await close_unused_pool()


async def close_unused_pool() -> None:
    loop = asyncio.get_running_loop()
    if not _users[loop]:
        del _users[loop]
        if pool := _pools.pop(loop, None):
            await pool.close_connections()
