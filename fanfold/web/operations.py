"""The routes that show the deployment as a whole: its workers, its load and its metrics."""

from __future__ import annotations

import asyncio
import itertools
import os
import socket
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from fastapi import APIRouter, Request, Response
from prometheus_client import CONTENT_TYPE_LATEST, generate_latest
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, HistogramMetricFamily, Metric
from prometheus_client.registry import Collector

from fanfold.core.usage import to_dollars
from fanfold.engine.host.measures import LATENCY_BOUNDS
from fanfold.web import shapes
from fanfold.web.responses import Json
from fanfold.web.service import Served, Service

_GAUGES = {
    "backlogRows": ("fanfold_backlog_rows", "Ready and running rows of running jobs, nested ones included."),
    "runningJobs": ("fanfold_running_jobs", "Jobs that are queued or running."),
    "inFlight": ("fanfold_calls_in_flight", "Calls to providers that are under way."),
    "workers": ("fanfold_workers", "Live worker processes."),
    "slots": ("fanfold_worker_slots", "The calls that the live workers could have in flight."),
}

router = APIRouter(tags=["Operations"])


async def _overview(service: Service) -> tuple[dict[str, Any], list[dict[str, Any]]]:
    records, runners = await asyncio.gather(service.running_records(), service.runners())
    overview = {
        "onCluster": service.on_cluster,
        "runningJobs": len(records),
        "backlogRows": sum(record.ready + record.running for record in records),
        "inFlight": sum(runner["inFlight"] for runner in runners),
        "cost": to_dollars(sum(record.spent for record in records)),
        "workers": len(runners),
        "slots": sum(runner["slots"] for runner in runners),
    }
    return overview, runners


@router.get("/v1/overview", response_model=shapes.Overview)
async def show_overview(service: Served) -> Response:
    """The load now."""
    return Json((await _overview(service))[0])


@router.get("/v1/workers", response_model=shapes.Workers)
async def list_workers(service: Served) -> Response:
    """The live workers. Embedded, each running job counts as one."""
    return Json({"workers": await service.workers()})


@router.get("/metrics", response_class=Response, responses={200: {"content": {"text/plain": {}}}})
async def show_metrics(request: Request, service: Served) -> Response:
    """For Prometheus."""
    overview, runners = await _overview(service)
    still = await request.app.state.progress.seconds_still()
    here = socket.gethostname(), os.getpid()
    by_worker = {runner["id"]: runner["models"] for runner in runners if (runner["host"], runner["pid"]) != here}
    families = [
        *(GaugeMetricFamily(name, meaning, overview[key]) for key, (name, meaning) in _GAUGES.items()),
        GaugeMetricFamily("fanfold_stalled_seconds", "For how long rows have waited with nothing moving.", still),
        _waiting(runners),
        *_counters({**by_worker, "server": service.hosting.measures.to_data()}),
    ]
    return Response(generate_latest(_Collected(families)), media_type=CONTENT_TYPE_LATEST)


class _Collected(Collector):
    def __init__(self, families: list[Metric]) -> None:
        self._families = families

    def collect(self) -> Iterable[Metric]:
        return self._families


def _waiting(runners: list[dict[str, Any]]) -> Metric:
    family = GaugeMetricFamily("fanfold_waiting_queries", "Queries held back, by what for.", labels=["reason"])
    waits = (Counter(of_job) for runner in runners for of_job in runner["waits"].values())
    for reason, count in sum(waits, Counter[str]()).items():
        family.add_metric([reason], count)
    return family


def _counters(by_worker: Mapping[str, Mapping[str, Any]]) -> Iterator[Metric]:
    """Each worker has its own series: a sum would fall when one leaves, which Prometheus takes for a restart."""
    labels = ["worker", "model"]
    attempts = CounterMetricFamily("fanfold_attempts", "Attempts, as ok or by error.", labels=[*labels, "result"])
    tokens = CounterMetricFamily("fanfold_tokens", "Tokens billed.", labels=[*labels, "kind"])
    cost = CounterMetricFamily("fanfold_cost_dollars", "US dollars spent on priced models.", labels=labels)
    latency = HistogramMetricFamily("fanfold_attempt_seconds", "How long attempts took.", labels=labels)
    bounds = [*map(str, LATENCY_BOUNDS), "+Inf"]
    for worker, models in by_worker.items():
        for model, measures in models.items():
            for result, count in measures["results"].items():
                attempts.add_metric([worker, model, result], count)
            for kind in ("prompt", "completion"):
                tokens.add_metric([worker, model, kind], measures[f"{kind}_tokens"])
            cost.add_metric([worker, model], to_dollars(measures["cost"]))
            buckets = list(zip(bounds, itertools.accumulate(measures["latencies"]), strict=True))
            latency.add_metric([worker, model], buckets, measures["seconds"])
    yield from (attempts, tokens, cost, latency)
