"""A small table in the store, for what is built on the client."""

from __future__ import annotations

from collections.abc import AsyncIterator

from fanfold.store.interface import Store


class Records:
    def __init__(self, store: Store, table: str, job: str) -> None:
        self._store, self._table, self._job = store, table, job

    async def get(self, key: str) -> bytes:
        """Empty if there is none."""
        return await self._store.get_record(self._table, key, job=self._job)

    async def put(self, key: str, value: bytes, *, replacing: bytes | None = None) -> bool:
        """An empty value removes the record. With `replacing`, false unless that is the present value."""
        return bool(await self._store.put_record(self._table, key, value, job=self._job, replacing=replacing))

    def scan(self) -> AsyncIterator[tuple[str, bytes]]:
        """In no set order. One may come twice if the table changes meanwhile."""
        return self._store.scan_records(self._table, job=self._job)

    async def drop(self) -> None:
        await self._store.drop_records(self._table, job=self._job)
