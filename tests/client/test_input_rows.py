import asyncio

import pytest

from fanfold.client.connection import AsyncClient
from fanfold.client.inspection import Inspector
from tests.harness import MODEL, marker


async def test_a_row_keeps_its_own_id_however_it_was_exploded(embedded):
    rows = [{"id": "a#1", "parts": [[1, 2], [3]]}, {"id": "one", "parts": [[4]]}, {"id": "none", "parts": []}]
    async with AsyncClient() as client:
        job = await client.submit({"steps": [{"explode": "parts"}, {"explode": "parts"}]}, rows)
        await job.wait(100)

        found = (await Inspector(client, job.id).rows(0, 10)).rows

    assert [(row.id, row.status, row.output) for row in found] == [
        ("a#1", "ok", "1\n2\n3"),
        ("one", "ok", "4"),
        ("none", "ok", None),
    ]


@pytest.mark.parametrize(
    "keys", [{"steps": [{"prompt": "Ask."}, {"embed": "${:row.text}"}]}, {"prompt": "Ask.", "dedupe": True}]
)
async def test_a_row_that_failed_early_is_found_before_the_later_stages_have_ended(embedded, provider, keys):
    provider.configure(rules=[{"contains": marker(0), "hold": True}])
    async with AsyncClient() as client:
        job = await client.submit({"model": MODEL, **keys}, [{"text": marker(0)}, {"text": " "}])
        while not (await job.status()).errors:
            await asyncio.sleep(0.01)

        statuses = await job.row_statuses(range(2))
        found = (await Inspector(client, job.id).rows(0, 10, status="failed")).rows
        # A call that arrived after the release would be held, and closing would wait for it.
        provider.configure(rules=[])
        provider.release()

    assert (statuses, [row.position for row in found]) == (["pending", "failed"], [1])
