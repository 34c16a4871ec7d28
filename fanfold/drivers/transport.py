"""One pool of HTTP connections for each event loop. Importing this loads no HTTP library."""

from __future__ import annotations

import asyncio
import pkgutil
from collections import Counter
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    import httpx

    from fanfold.drivers.pool import Pool
    from fanfold.drivers.stock import Stock

_KINDS = {"fanfold": "fanfold.drivers.pool:Pool", "httpx": "fanfold.drivers.stock:Stock"}
_pools: dict[asyncio.AbstractEventLoop, dict[str, Pool | Stock]] = {}
_users: Counter[asyncio.AbstractEventLoop] = Counter()


def shared_transport(kind: str = "fanfold") -> httpx.AsyncBaseTransport:
    """The running loop's transport. It follows no redirects and keeps no cookies. Use it within `pool_in_use`."""
    loop = asyncio.get_running_loop()
    if loop not in _pools:
        for ended in [other for other in list(_pools) if other.is_closed()]:
            _pools.pop(ended, None)
        _pools[loop] = {}
    pools = _pools[loop]
    if kind not in pools:
        pools[kind] = pkgutil.resolve_name(_KINDS[kind])()
    return pools[kind]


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
        for pool in _pools.pop(loop, {}).values():
            await pool.close_connections()
