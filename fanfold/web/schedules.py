"""The routes that show and control schedules. None adds one, because a schedule names the server's paths."""

from __future__ import annotations

from fastapi import APIRouter, Response

from fanfold.schedules.manager import Schedules
from fanfold.web import shapes
from fanfold.web.responses import Json
from fanfold.web.service import Served
from fanfold.web.shapes import refusals

router = APIRouter(prefix="/v1/schedules", tags=["Schedules"], responses=refusals(404))


@router.get("", response_model=shapes.Schedules)
async def list_schedules(service: Served) -> Response:
    """By name. Add them with `fanfold schedule add`."""
    schedules = Schedules(service)
    return Json({"schedules": await schedules.list(), "hasScheduler": await schedules.has_scheduler()})


@router.get("/{name}", response_model=shapes.Schedule)
async def show_schedule(service: Served, name: str) -> Response:
    """As `fanfold schedule list --json` prints it."""
    return Json(await Schedules(service).get(name))


@router.post("/{name}/pause", response_model=shapes.Schedule)
async def pause_schedule(service: Served, name: str) -> Response:
    """Start no more slots. A run that is under way goes on to its end."""
    return Json(await Schedules(service).pause(name))


@router.post("/{name}/resume", response_model=shapes.Schedule)
async def resume_schedule(service: Served, name: str) -> Response:
    """The slots that fell while it was paused are not caught up."""
    return Json(await Schedules(service).resume(name))


@router.post("/{name}/trigger", response_model=shapes.Schedule)
async def trigger_schedule(service: Served, name: str) -> Response:
    """Ask the scheduler for one run now, even if the schedule is paused."""
    return Json(await Schedules(service).trigger(name))


@router.delete("/{name}", status_code=204)
async def remove_schedule(service: Served, name: str) -> None:
    """Also forgets which rows it has seen. Its jobs stay, and a run that is under way goes on to its end."""
    await Schedules(service).remove(name)
