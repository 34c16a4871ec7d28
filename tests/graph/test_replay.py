"""A graph that is interrupted after any saved step gives the same result, and pays for nothing twice."""

import asyncio
import random
import re

import pytest

from fanfold.core import codec
from fanfold.core.errors import DriverError, WorkflowExecutionError
from fanfold.drivers.scripted import ScriptedDriver
from fanfold.engine.host.journal import Entry
from fanfold.engine.host.row import Row
from fanfold.engine.run.direct import Direct
from fanfold.jobs.graphs import run_graph
from tests.graph.building import graph, llm, mapped, node

MOST_ROUNDS = 3


def loop_race_and_map(seed, rounds):
    racers = [("left", llm("racer left ${@loop} ${:draft}")), ("right", llm("racer right ${@loop} ${:draft}"))]
    random.Random(seed).shuffle(racers)
    written = graph(
        draft={"value": "start", "update": ":merge.text", "isResult": True},
        **dict(racers),
        race=node("copyAgent", {"texts": [":left.text", ":right.text"]}, anyInput=True),
        parts=mapped([1, 2], graph(part=llm("part ${:row} ${:won}")), {"won": ":race.texts"}),
        tool=node("tool", {"won": ":race.texts"}, retry=1),
        merge=llm("merge ${:parts.toJSON()} ${:tool}", timeout=600_000),
    )
    return {**written, "loop": {"count": rounds}, **({"concurrency": 3} if seed % 2 else {})}


class World:
    """One run's model, tool and store. Each round's loser answers only after the race's winner has been saved."""

    def __init__(self, seed, saved, monkeypatch):
        self.losers = random.Random(seed).choices(["left", "right"], k=MOST_ROUNDS)
        self.jitter = random.Random(f"{seed} {len(saved)}")
        self.saves, self.calls = [], []
        self.decided = [asyncio.Event() for _ in range(MOST_ROUNDS)]
        for path, stored in saved:
            self.note(path, stored)
        self.journal = Direct(entries=dict(saved)).journal

        def save(row, path, stored):
            row.journal[path] = stored
            self.note(path, stored)

        monkeypatch.setattr(Row, "saved", save)

    def note(self, path, stored):
        self.saves.append((path, stored))
        if found := re.match(r"/round (\d)/race=winners", path):
            self.decided[int(found[1])].set()

    async def answer(self, prompt, options):
        if (racer := re.match(r"racer (\w+) (\d)", prompt)) and racer[1] == self.losers[int(racer[2])]:
            await self.decided[int(racer[2])].wait()
        await asyncio.sleep(self.jitter.random() / 500)
        self.calls.append(codec.digest(prompt))
        return self.calls[-1]

    async def tool(self, inputs):
        self.calls.append(codec.digest(inputs))
        return self.calls[-1]

    async def run(self, written):
        driver, context = ScriptedDriver(self.answer), {"journal": self.journal}
        return (await run_graph(written, driver=driver, agents={"tool": self.tool}, context=context)).data


def answers_in(saves):
    entries = [Entry.decode(stored) for path, stored in saves if path.endswith(("/query", "/agent"))]
    return [entry.body[0] if entry.kind == "reply" else entry.body for entry in entries]


@pytest.mark.parametrize(
    ("seed", "rounds"),
    [(1, 2), (2, 2), *(pytest.param(seed, MOST_ROUNDS, marks=pytest.mark.full) for seed in range(1, 30))],
)
async def test_a_loop_with_a_race_and_a_map_replays_alike_from_every_saved_step(seed, rounds, monkeypatch):
    written = loop_race_and_map(seed, rounds)
    whole = World(seed, [], monkeypatch)
    expected = await whole.run(written)
    assert len(whole.calls) == len(answers_in(whole.saves)) == 6 * rounds

    for count in range(1, len(whole.saves) + 1):
        saved = whole.saves[:count]
        replay = World(seed, saved, monkeypatch)
        assert await replay.run(written) == expected, saved[-1][0]
        assert sorted(replay.calls + answers_in(saved)) == sorted(whole.calls), saved[-1][0]


async def continued(written, driver, **agents):
    """Run a graph whose node `stop` fails the first time, and continue it."""
    failures = [RuntimeError("interrupted")]

    def stop():
        if failures:
            raise failures.pop()

    with pytest.raises(WorkflowExecutionError, match="interrupted") as failure:
        await run_graph(written, driver=driver, agents={"stop": stop, **agents})
    await asyncio.sleep(0.005)  # The clock must have moved for a replay to be able to differ.
    return await run_graph(written, driver=driver, agents={"stop": stop, **agents}, context=failure.value.context)


async def test_a_prompt_that_shows_the_clock_or_a_whole_earlier_result_is_not_paid_for_again():
    driver = ScriptedDriver(lambda prompt, options: "ok")
    first = node("openAIAgent", {"prompt": "It is ${@now}."})
    await continued(graph(first=first, second=llm(":first.toJSON()"), stop=node("stop", {"a": ":second"})), driver)
    assert len(driver.requests) == 2
    assert "totalElapsed" in driver.requests[1].text


async def test_a_node_that_succeeded_on_a_later_attempt_keeps_that_answer():
    driver = ScriptedDriver([DriverError("refused", fault="permanent"), "second try"])
    result = await continued(graph(ask=llm("x", retry=1), stop=node("stop", {"a": ":ask"})), driver)
    assert (result.data["ask"], len(driver.requests)) == ({"text": "second try"}, 2)


async def test_a_race_is_run_again_if_its_old_winner_is_now_skipped():
    driver = ScriptedDriver([DriverError("refused", fault="permanent"), "answer"])
    written = graph(
        tried=node("nestedAgent", graph=graph(ask=llm("x")), params={"supressError": True}),
        fallback=node("copyAgent", {"v": "fallback"}, if_=":tried.onError"),
        real=node("copyAgent", {"v": ":tried.ask.text"}, unless=":tried.onError"),
        race=node("copyAgent", {"v": [":fallback.v", ":real.v"]}, anyInput=True),
        stop=node("stop", {"a": ":race"}),
    )
    assert (await continued(written, driver)).data["race"] == {"v": ["answer"]}


@pytest.mark.parametrize("retry", [0, 1])
@pytest.mark.parametrize(
    "rejecting",
    [
        llm("x", repeatUntil={"exists": ".text"}),
        llm("x", output={"parsed": ".text.trim().default(prose).jsonParse()"}),
        node("nestedAgent", graph=graph(ask=llm("x")), repeatUntil={"exists": ".ask.text"}),
    ],
)
async def test_a_result_that_its_node_rejected_is_asked_for_again_by_a_retry(rejecting, retry):
    bad = 2 * (retry + 1)
    driver = ScriptedDriver([""] * bad + ["1"])
    written = graph(it={**rejecting, "retry": retry}, stop=node("copyAgent", if_=":it"))
    context = None
    for paid, cause in [
        (bad // 2, "node 'it'"),
        (bad, "node 'it'"),
        (bad + 1, "node 'stop'"),
        (bad + 1, "node 'stop'"),
    ]:
        with pytest.raises(WorkflowExecutionError, match=cause) as failure:
            await run_graph(written, driver=driver, context=context)
        assert len(driver.requests) == paid
        context = failure.value.context
