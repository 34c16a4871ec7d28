"""The embedded store on a disk with little room, or none."""

import shutil
import signal
import sys
import textwrap

import pytest

from fanfold.core.errors import StoreError
from fanfold.store.sqlite import SqliteStore
from tests.harness import COMMAND, eventually


async def test_a_full_disk_is_named_and_the_store_is_to_be_kept(tmp_path, monkeypatch):
    store = SqliteStore(tmp_path)
    store._connection.execute("PRAGMA max_page_count = 1")
    usage = shutil.disk_usage(tmp_path)
    monkeypatch.setattr(shutil, "disk_usage", lambda _: usage._replace(free=0))

    with pytest.raises(StoreError, match="Free some space, and keep that file") as raised:
        await store.put_record("table", "key", bytes(10**6))

    assert "FANFOLD_HOME" not in str(raised.value)
    await store.close()


@pytest.fixture
def small_disk(embedded):
    """A real file system of 12 MB, which exists only for a process of the test's own and those that it lets in."""
    disk = embedded.folder / "disk"
    disk.mkdir()
    script = 'mount -t tmpfs -o size=12m none "$0" && echo mounted && exec sleep 600'
    holder = embedded.spawn(["unshare", "-rm", "sh", "-c", script, disk]).wait_for("mounted")
    embedded.set(home=disk / "home")
    enter = ["nsenter", "-t", holder.pid, "-U", "-m", "--preserve-credentials", f"--wd={embedded.folder}"]
    return lambda *arguments: embedded.spawn([*enter, *arguments])


FILL = textwrap.dedent("""
    import contextlib, sys
    with contextlib.suppress(OSError), open(sys.argv[1], "wb", buffering=0) as file:
        while file.write(bytes(4096)): pass
""")


@pytest.mark.full
def test_a_small_job_fits_a_small_disk(embedded, small_disk):
    rows = embedded.rows(4000, padding=" padding" * 14)
    assert small_disk(COMMAND, "run", embedded.job(), rows, "--json").wait(0).json["rows"]["ok"] == 4000


@pytest.mark.full
@pytest.mark.parametrize("ending", ["room is made", "it is stopped"])
def test_a_disk_that_fills_midway_is_reported_by_the_run_its_status_and_its_end(embedded, provider, small_disk, ending):
    provider.hold(after=50)
    embedded.set(grace_seconds=1)
    run = small_disk(COMMAND, "run", embedded.job(), embedded.rows(3000, padding=" padding" * 14), "--json")
    provider.wait_for(held=64)
    filler = embedded.folder / "disk/filler"
    small_disk(sys.executable, "-c", FILL, filler).wait(0)
    provider.release()
    run.wait_for("is full. Free some space")

    eventually(lambda: "disk" in str(small_disk(COMMAND, "status", run.job_id).wait()).split("status")[-1])
    if ending == "it is stopped":
        assert "Traceback" not in run.signal(signal.SIGTERM).wait().stderr
        assert "Paid answers that are lost" in run.stderr
    else:
        small_disk("rm", filler).wait(0)
        assert run.wait(0).json["consumedUsage"] == provider.bill().usage
        assert provider.bill().paid_repeats == 0
