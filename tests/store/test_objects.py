"""The wrapper for an object store, in front of both back ends. A folder is the object store."""

import asyncio
import os
import random
import resource
import secrets
import stat

import pytest

from fanfold.core import codec
from fanfold.core.errors import InputError, RowError, StoreError
from fanfold.store.blobs import with_objects
from fanfold.store.blobs.objects import LARGE_BYTES
from fanfold.store.commits import ObjectsAway
from fanfold.store.redis import RedisStore
from fanfold.store.sqlite import SqliteStore
from fanfold.store.types import CLOSING_ROW, KEPT_ANSWERS, Attempt, Bill, Claim, Terms, Verdict
from tests.harness import RedisServer
from tests.store.test_contract import USAGE

BILL = Bill(USAGE, 7, "stop")


def noise(seed, size=2 * LARGE_BYTES):
    return random.Random(seed).randbytes(size)


class Folder:
    def __init__(self, path):
        self.path = path
        path.mkdir()

    def objects(self, kind=""):
        return sorted(each for each in self.path.glob(f"*/*/*/{kind}*") if each.is_file())

    def leave(self):
        self.path.rename(self.path.with_name("away"))

    def come_back(self):
        self.path.with_name("away").rename(self.path)


@pytest.fixture
def folder(tmp_path):
    return Folder(tmp_path / "objects")


@pytest.fixture(params=["sqlite", "redis"])
async def connect(request, tmp_path, folder):
    namespace, opened = f"test-{secrets.token_hex(4)}", []
    backend, arguments = SqliteStore, [tmp_path]
    if request.param == "redis":
        backend, arguments = RedisStore, [request.getfixturevalue("redis_server").url, namespace]

    def connect(url=f"file://{folder.path}"):
        opened.append((with_objects(backend, url) if url else backend)(*arguments))
        return opened[-1]

    yield connect
    for store in opened:
        await store.close()


@pytest.fixture
async def store(connect):
    store = connect()
    await store.take_lease("a", 600, b"report")
    # These tests pack when they choose to.
    await store.packer.close()
    return store


async def new_job(store, inputs, job="j", page=700):
    await store.create_job(job, "name", b"spec")
    for first in range(0, len(inputs), page):
        assert await store.put_rows(job, first, inputs[first : first + page])
    assert await store.seal_job(job, job, len(inputs), Terms(b"controls")) == job


async def claim(store, count, **options):
    token = random.getrandbits(30)
    rows = await store.claim_rows("a", token, count, closing=1, most_out=10_000, **options)
    return [Claim(row.job, row.row, "a", token) for row in rows]


async def pay(store, held, name="first", path="", entry=b""):
    attempt, revision = Attempt(f"{name}{held.job}{held.row}", held.row, "m"), (await store.job(held.job)).revision
    assert (await store.begin_attempt(held, attempt, revision)).verdict is Verdict.ADMITTED
    assert await store.settle_attempt(held, attempt, BILL, path, entry)


async def end_all(store, outcome, failing=()):
    async def end(held):
        await pay(store, held)
        await store.end_row(held, outcome(held.row), "bad" if held.row in failing else "")

    await asyncio.gather(*map(end, await claim(store, 10_000)))
    [closing] = await claim(store, 0)
    assert closing.row == CLOSING_ROW
    await store.end_row(closing, b"closed")


async def in_store(store, operation, **arguments):
    return await store._plainly(operation, job_id="j", **arguments)


async def test_inputs_are_staged_a_page_to_an_object_and_read_by_row(store, folder, connect):
    inputs = [noise(row, 300_000 if row % 500 == 3 else 40) for row in range(1405)]
    await new_job(store, inputs)
    assert len(folder.objects("inputs")) == 2
    rows = [1404, 0, 699, 700, 3, 1400, 1003, 1405]
    assert [stored for stored, _ in await connect().load_rows("j", rows)] == [*(inputs[row] for row in rows[:-1]), b""]
    assert [bool(stored) for stored, _ in await in_store(store, "load_rows", rows=[0, 1399, 1400])] == [0, 0, 1]


async def test_a_claim_ends_at_its_bytes_though_the_inputs_are_elsewhere(store):
    await new_job(store, [noise(row, 100_000 if row < 6 else 10_000) for row in range(30)], page=3)
    sizes = [len(await claim(store, 100, most_bytes=250_000)) for _ in range(3)]
    assert sizes == [3, 3, 24]


async def test_large_values_of_every_kind_leave_only_references(store, folder):
    await new_job(store, [b"x", b"y"])
    first, second = await claim(store, 2)
    await store.write_journal(first, "step", noise(1))
    await pay(store, first, path="query", entry=noise(2))
    await store.record_hit(first, Attempt("", 0, "m"), USAGE, "hit", noise(3))
    for name in ("answered", "open"):
        await store.ask(first, "batch", name, noise(4))
    await store.answer("j", "batch", "answered", noise(5))
    await store.put_record("items", "key", noise(6), job="j")
    await store.put_cached("j", "key", noise(7), 2**30)
    await store.end_row(second, noise(8))
    assert len(folder.objects()) == 9

    journal = {"step": noise(1), "query": noise(2), "hit": noise(3), "?answered": noise(5)}
    assert await store.load_rows("j", [0]) == [(b"x", journal)]
    assert [ask.request async for ask in store.asks("j", "batch")] == [noise(4)]
    assert await store.get_record("items", "key", job="j") == noise(6)
    assert [each async for each in store.scan_records("items", job="j")] == [("key", noise(6))]
    assert await store.get_cached("other", "key") == noise(7)
    assert await store.outcomes("j", 0, 2) == [b"", noise(8)]
    kept = [await in_store(store, "load_rows", rows=[0]), await in_store(store, "outcomes", start=0, stop=2)]
    assert len(repr(kept)) < 2000


async def test_a_rows_writes_keep_their_order_behind_an_upload(store, folder):
    await new_job(store, [b"x"])
    [held] = await claim(store, 1)
    store.write_journal(held, "path", noise(1))
    store.write_journal(held, "path", b"later")
    store.write_journal(held, "other", noise(2))
    for key in range(40):
        store.put_record("answers of embed", str(key), noise(key, 1000), job="j")
    await store.end_row(held, b"failed", "bad")
    assert await in_store(store, "get_record", table="answers of embed", key="39")
    assert (await store.load_rows("j", [0]))[0][1] == {"path": b"later", "other": noise(2)}
    assert len(folder.objects("other")) == 1
    assert await store.get_record("answers of embed", "17", job="j") == noise(17, 1000)


async def test_packed_rows_read_as_before_and_a_retry_and_late_usage_lie_over_them(store, connect):
    def outcome(row):
        return noise(row, 2 * LARGE_BYTES if row == 5 else 30)

    await new_job(store, [b"x"] * 1200)
    [late] = await claim(store, 1)
    await store.begin_attempt(late, attempt := Attempt("late", 0, "m"), 1)
    await store.release_lease("a")
    await store.take_lease("a", 600, b"")
    await end_all(store, outcome, failing={7})
    before = await store.outcomes("j", -1, 1200), await store.tallies("j", -1, 1200)
    await store.packer.finish("j")
    assert [row for row, each in enumerate(await in_store(store, "outcomes", start=0, stop=1200)) if each] == [7]
    assert not any(await in_store(store, "tallies", start=0, stop=1200))
    reader = connect()
    assert (await reader.outcomes("j", -1, 1200), await reader.tallies("j", -1, 1200)) == before
    assert await reader.outcomes_at("j", [1100, 5, 2000]) == [outcome(1100), outcome(5), b""]

    await store.settle_attempt(late, attempt, BILL)
    assert await store.retry_job("j")
    assert await store.outcomes("j", 6, 8) == [outcome(6), b""]
    [again] = await claim(store, 10)
    await pay(store, again, "second")
    await store.end_row(again, noise(0, LARGE_BYTES - 1))
    for is_packed in (False, True):
        assert not is_packed or await store.packer.pack("j", 0)
        assert bool((await in_store(store, "outcomes", start=7, stop=8))[0]) is not is_packed
        tallies = await reader.tallies("j", 0, 8)
        assert [(each.attempts, each.unknown, each.cost) for each in tallies[::7]] == [(2, 0, 14)] * 2
        assert tallies[7].notes == ["stop", "stop"]
        assert await reader.outcomes("j", 6, 8) == [outcome(6), noise(0, LARGE_BYTES - 1)]


@pytest.mark.parametrize("seed", range(2))
async def test_packers_that_race_with_rows_and_each_other_lose_and_double_nothing(store, connect, seed):
    await new_job(store, [b"x"] * 120)
    chance, other = random.Random(seed), connect()

    async def run(held):
        for name in ("first", "second"):
            await asyncio.sleep(chance.random() * 0.2)
            await pay(store, held, name)
        await store.end_row(held, noise(held.row, 3000))

    async def pack(packer):
        while not rows.done():
            await packer.pack("j", 0)
            await asyncio.sleep(0.002)
        await packer.pack("j", 0)

    rows = asyncio.gather(*map(run, await claim(store, 120)))
    await asyncio.gather(rows, pack(store.packer), pack(other.packer))
    assert await in_store(store, "pages", kind="ended", start=0, count=9)
    assert await other.outcomes("j", 0, 120) == [noise(row, 3000) for row in range(120)]
    assert [each.cost for each in await other.tallies("j", 0, 120)] == [14] * 120


async def test_kept_answers_leave_when_the_job_ends_and_come_back_for_a_retry(store):
    await new_job(store, [b"x"] * 2)
    records = {str(key): noise(key, 100) for key in range(700)}
    for table in (KEPT_ANSWERS, "answers of label", "other"):
        await asyncio.gather(*(store.put_record(table, key, value, job="j") for key, value in records.items()))
    await store.packer._archive("j", KEPT_ANSWERS, 0)
    records |= {str(key): noise(-key, 100) for key in range(300)}
    for table in (KEPT_ANSWERS, "answers of label", "other"):
        await asyncio.gather(*(store.put_record(table, key, records[key], job="j") for key in map(str, range(300))))
    await end_all(store, lambda row: b"out", failing={1})
    await store.packer.finish("j")

    async def tables():
        names = (KEPT_ANSWERS, "answers of label", "other")
        return [{key: value async for key, value in store.scan_records(name, job="j")} for name in names]

    assert await tables() == [{}, {}, records]
    await store.packer.reopen("j")
    await store.packer.finish("j")
    assert await tables() == [records] * 3
    assert await store.retry_job("j")
    assert await tables() == [records] * 3


DAMAGES = {
    "is missing": lambda path: path.unlink(),
    "is corrupt": lambda path: path.write_bytes(path.read_bytes()[:-1] + b"\0"),
    "is corrupt,": lambda path: path.write_bytes(b""),
    "cannot be read .Is a directory": lambda path: (path.unlink(), path.mkdir()),
}


@pytest.mark.parametrize("reason", DAMAGES)
async def test_a_damaged_object_never_passes_for_data(store, folder, connect, reason):
    await new_job(store, [noise(1), noise(2)])
    first, second = await claim(store, 2)
    await store.write_journal(first, "path", noise(3))
    await store.put_cached("j", "key", noise(4), 2**30)
    await store.end_row(second, noise(5))
    await new_job(store, [b"x"], "k")
    for path in folder.objects():
        DAMAGES[reason](path)
    reader = connect()
    [(stored, journal)] = await reader.load_rows("j", [0])
    for lost in (stored, journal["path"], *await reader.outcomes("j", 1, 2)):
        with pytest.raises(RowError, match=f"{reason}.*{folder.path}") as raised:
            codec.decode(lost)
        assert raised.value.kind == "lost-object"
    [other] = await claim(store, 1)
    assert (await store.begin_attempt(other, Attempt("a", 0, "m"), 1, cache_key="key")).verdict is Verdict.ADMITTED


async def test_in_an_outage_answers_go_in_whole_and_readers_wait_or_are_told(store, folder, connect):
    await new_job(store, [noise(1)])
    [held] = await claim(store, 1)
    folder.leave()
    await pay(store, held, path="query", entry=noise(2))
    assert (await in_store(store, "load_rows", rows=[0]))[0][1][1] == noise(2)
    assert str(folder.path) in store.objects_away
    assert not folder.path.exists()
    with pytest.raises(ObjectsAway):
        await connect().load_rows("j", [0])
    with store.waiting_out_outages():
        with pytest.raises(ObjectsAway):
            await store.load_claimed("j", [0])
        loading = asyncio.create_task(store.load_rows("j", [0]))
        assert not (await asyncio.wait([loading], timeout=0.1))[0]
        folder.come_back()
        assert await loading == [(noise(1), {"query": noise(2)})]


async def test_delete_and_retention_remove_objects_and_a_sweep_takes_what_is_left(store, folder):
    for job in ("deleted", "missed", "old", "live"):
        await new_job(store, [noise(1)], job)
        await store.put_cached(job, job, noise(2), 2**30)

    def left():
        return sorted(f"{path.parts[-3]} {path.parts[-2]}" for path in folder.objects())

    await store.delete_job("deleted")
    await store.cancel_job("old", "")
    await store.expire(0, 1000)
    store._upkeep.cancel()
    await store.create_job("staged", "", b"spec")
    await store.put_rows("staged", 0, [noise(3)])
    store.objects_away = "Away."
    await store.delete_job("missed")
    store.objects_away = ""
    assert left() == ["cache live", "cache missed", "cache old", "jobs live", "jobs missed", "jobs staged"]
    await store.sweeper.sweep()
    assert left() == ["cache live", "cache missed", "cache old", "jobs live", "jobs staged"]
    await store.sweeper.sweep(grace=0)
    assert left() == ["cache live", "cache old", "jobs live", "jobs staged"]
    await store.clear_cache()
    assert left() == ["jobs live", "jobs staged"]


async def test_a_store_that_is_back_without_its_data_leaves_the_objects_for_its_backup(tmp_path, folder):
    with RedisServer(tmp_path, appendonly="no") as redis:
        store = with_objects(RedisStore, str(folder.path))(redis.url, "test")
        await new_job(store, [noise(1)])
        await store.put_cached("j", "key", noise(2), 2**30)
        redis.client.flushall()
        for is_bound_anew in (False, True):
            if is_bound_anew:
                await store.create_job("later", "", b"spec")
            await store.sweeper.tend_jobs(grace=0)
            await store.sweeper.sweep(grace=0)
            await store.clear_cache()
            assert len(folder.objects()) == 2
        await store.close()


async def test_a_deletion_that_cannot_see_the_objects_says_so_and_leaves_them_to_the_workers(
    store, folder, connect, tmp_path, caplog
):
    await new_job(store, [noise(1)])
    await connect(str(Folder(tmp_path / "unmounted").path)).delete_job("j")
    assert "left for a later sweep" in caplog.text
    await store.sweeper.tend_jobs()
    assert not folder.objects()


@pytest.mark.parametrize(("mode", "umask"), [(0o2770, 0o077), (0o2770, 0o007), (0o777, 0)])
async def test_objects_are_open_to_the_group_that_their_folder_is_for_and_else_to_nobody(folder, connect, mode, umask):
    folder.path.chmod(mode)
    before = os.umask(umask)
    try:
        await new_job(connect(), [noise(1)])
    finally:
        os.umask(before)
    made = [path.stat().st_mode for path in folder.path.rglob("*")]
    assert {stat.S_IMODE(each) for each in made if stat.S_ISDIR(each)} == {0o2770 if mode == 0o2770 else 0o700}
    assert {each & 0o060 for each in made if stat.S_ISREG(each)} == {0o060}


async def test_an_object_store_that_is_full_stays_away_until_it_has_room(redis_server, folder):
    store = with_objects(RedisStore, str(folder.path))(redis_server.url, f"test-{secrets.token_hex(4)}")
    await store.create_job("j", "", b"spec")
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (LARGE_BYTES // 2, limits[1]))
    try:
        with pytest.raises(ObjectsAway):
            await store.put_rows("j", 0, [noise(1)])
        has_ended = (await asyncio.wait([watching := store._objects._watching], timeout=0.8))[0]
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert not has_ended
    await watching
    assert await store.put_rows("j", 0, [noise(1)])
    await store.close()


async def test_an_ended_job_is_swept_of_what_nothing_refers_to(store, folder, connect):
    await new_job(store, [noise(row, 10_000) for row in range(3)])
    good, bad, last = await claim(store, 3)
    nested = await store.open_map(good, "map", 1, b"definition")
    await store.put_rows("j", nested.first, [noise(9)], good)
    await store.start_map(good, "map")
    [child] = await claim(store, 1)
    assert (await store.load_rows("j", [child.row]))[0][0] == noise(9)
    await store.end_row(child, noise(8))
    for held in (good, bad):
        await store.write_journal(held, "path", noise(held.row))
    await store.end_row(good, noise(4, LARGE_BYTES - 1))
    await store.packer.pack("j", 0)
    await store.end_row(bad, noise(5), "bad")
    await store.end_row(last, noise(6, LARGE_BYTES - 1))
    await store.end_row(*await claim(store, 0), b"closed")
    for _ in range(2):
        await store.sweeper.tend_jobs()
    assert len(folder.objects()) == 8
    await store.sweeper.tend_jobs(grace=0)
    assert [path.name.rsplit(".", 2)[0] for path in folder.objects()] == [
        "ended.0",
        "inputs.0",
        "journal.1",
        "outcome.1",
    ]
    assert await connect().outcomes("j", 0, 3) == [noise(4, LARGE_BYTES - 1), noise(5), noise(6, LARGE_BYTES - 1)]


async def test_a_process_with_no_object_store_or_another_is_told(store, folder, connect, tmp_path):
    await new_job(store, [noise(1)])
    await store.put_cached("j", "key", noise(2), 2**30)
    other = Folder(tmp_path / "other")
    for refused in (connect("").warnings(), connect("").job("j")):
        with pytest.raises(StoreError, match=f"{folder.path}, and FANFOLD_BLOB_URL is not set"):
            await refused
    for refused in (connect(str(other.path)).warnings(), connect(str(other.path)).take_lease("b", 9, b"")):
        with pytest.raises(StoreError, match=f"is file://{other.path}.*were put in file://{folder.path}"):
            await refused
    moved = folder.path.rename(tmp_path / "moved")
    assert await connect(str(moved)).warnings() == []
    assert (await connect(str(moved)).load_rows("j", [0]))[0][0] == noise(1)

    await store.delete_job("j", with_cache=False)
    await store.release_lease("a")
    assert await connect("").warnings() == []
    assert await connect("").get_cached("k", "key") == b""


async def test_a_job_that_was_stored_without_it_goes_on_in_the_store(connect, folder):
    plain, store = connect(""), connect()
    await new_job(plain, [noise(1), noise(2)])
    await store.take_lease("a", 600, b"")
    assert (await store.load_claimed("j", [1]))[0][0] == noise(2)
    await end_all(store, noise)
    await store.packer.finish("j")
    assert await plain.outcomes("j", 0, 2) == [noise(0), noise(1)]
    assert not folder.objects()


async def test_the_cache_and_its_lists_keep_to_a_quarter_of_redis(tmp_path, folder):
    with RedisServer(tmp_path, maxmemory="8mb", appendonly="no") as redis:
        store = with_objects(RedisStore, str(folder.path))(redis.url, "test")
        await store.take_lease("a", 600, b"")
        await new_job(store, [b"x"] * 200)
        for start in range(0, 1000, 100):
            keys = range(start, start + 100)
            await asyncio.gather(*(store.put_cached("j", str(key), noise(key, 5000), 2**30) for key in keys))
        assert 2**20 < int(redis.client.get("test:cache:bytes")) <= 2 * 2**20
        await end_all(store, lambda row: b"out")
        await store.close()
        assert redis.client.llen("test:job:j:cached") == redis.client.hlen("test:cache")


@pytest.mark.parametrize(
    "url",
    ["s3://AKIA:hush@bucket/a", "s3://bucket?key=hush", "https://127.0.0.1/hush", "hush", "s3://", "memory://hush"],
)
def test_a_bad_url_is_refused_without_being_repeated(url):
    with pytest.raises(InputError, match="FANFOLD_BLOB_URL") as raised:
        with_objects(SqliteStore, url)(None)
    assert "hush" not in str(raised.value)
