"""The health command: a probe for the container or unit of a worker or a scheduler."""

from __future__ import annotations

import enum
import socket
import time
from typing import TYPE_CHECKING, Annotated, Any

import typer

from fanfold.cli.console import Exit, printable, run_async

if TYPE_CHECKING:
    from fanfold.client.deployment import Deployment
    from fanfold.core.settings import Settings

_TABLE = "health"
# Two looks that are further apart than this say nothing of the time between them.
_LONGEST_GAP = 600.0


class Role(enum.StrEnum):
    WORKER = "worker"
    SCHEDULER = "scheduler"


def health(
    role: Annotated[Role | None, typer.Argument(help="What must be running here. By default, either.")] = None,
    stall: Annotated[
        float, typer.Option(metavar="SECONDS", min=0, help="How long waiting work may see no progress.")
    ] = 600,
    processes: Annotated[int, typer.Option(metavar="N", min=1, help="How many must be heartbeating here.")] = 1,
    liveness: Annotated[
        bool, typer.Option("--liveness", help="Pass while Redis is away, since a restart would lose unsaved answers.")
    ] = False,
) -> None:
    """Check this host's worker or scheduler. Exits with 1 if it has no heartbeat, or is stuck while work waits."""
    from fanfold.core.settings import load_settings
    from fanfold.store.commits import LoginRefused, Unavailable

    try:
        problems = run_async(_problems(load_settings(), role, stall, processes))
    except (Unavailable, LoginRefused) as error:
        print(printable(f"{'Unknown' if liveness else 'Unhealthy'}: {error}"))
        raise typer.Exit(Exit.DONE if liveness else Exit.FAILED) from None
    print(printable(f"Unhealthy: {' '.join(problems)}" if problems else "Healthy."))
    raise typer.Exit(Exit.FAILED if problems else Exit.DONE)


async def _problems(settings: Settings, role: Role | None, stall: float, processes: int) -> list[str]:
    from fanfold.client.deployment import Deployment
    from fanfold.schedules.heartbeats import live_schedulers

    client, host = Deployment(settings), socket.gethostname()
    try:
        fleet = await client.runners() if client.on_cluster and role is not Role.SCHEDULER else []
        beats = await live_schedulers(client) if role is not Role.WORKER else []
        workers, schedulers = (
            [each for each in fleet if each["host"] == host],
            [each for each in beats if each.host == host],
        )
        problems = [
            f"Scheduler {beat.pid} has read and written nothing of a run for {beat.time - beat.progressed:,.0f} s."
            for beat in schedulers
            if beat.time - beat.progressed > stall
        ]
        if (count := len(workers) + len(schedulers)) < processes:
            what = role or "worker or scheduler"
            problems.append(f"Heartbeats of a {what} on {host}: {count}, where {processes} should be.")
        for worker in workers:
            if (seconds := await _stuck_for(client, worker, fleet)) > stall:
                problems.append(f"Worker {worker['pid']} has done nothing for {seconds:,.0f} s while rows wait.")
        if workers:
            await _forget_all_but(client, {each["id"] for each in fleet})
        return problems
    finally:
        await client.close()


async def _stuck_for(client: Deployment, worker: dict[str, Any], fleet: list[dict[str, Any]]) -> float:
    """A probe has no memory, so the store keeps what the last one saw."""
    from fanfold.core import codec

    # A call in flight has a deadline of its own, and a query that waits for a limit or a backoff is as it should be.
    is_occupied = worker["stopping"] or worker["inFlight"] or any(worker["waits"].values()) or "objectsAway" in worker
    if is_occupied or not await _rows_wait(client, fleet):
        await client.records(_TABLE).put(worker["id"], b"")
        return 0
    held = [await client.record(job) for job in sorted(worker["waits"])]
    attempts = sum(sum(model["results"].values()) for model in worker["models"].values())
    sign = [attempts, worker["rows"], [[job.id, job.ok + job.failed] for job in held if job]]
    now, stored = time.time(), await client.records(_TABLE).get(worker["id"])
    earlier_sign, since, looked = codec.decode(stored) if stored else (None, now, now)
    if earlier_sign != sign or now - looked > _LONGEST_GAP:
        since = now
    await client.records(_TABLE).put(worker["id"], codec.encode([sign, since, now]))
    return float(now - since)


async def _rows_wait(client: Deployment, fleet: list[dict[str, Any]]) -> bool:
    """Whether some job has ready rows that no limit is keeping from an idle worker."""
    from fanfold.core.options import Controls

    for job in await client.running_records():
        if job.ready and not any(worker["waits"].get(job.id) for worker in fleet):
            is_capped = job.in_flight and Controls.decode(job.controls).concurrency
            if not is_capped:
                return True
    return False


async def _forget_all_but(client: Deployment, workers: set[str]) -> None:
    for gone in {worker async for worker, _ in client.records(_TABLE).scan()} - workers:
        await client.records(_TABLE).put(gone, b"")
