"""When nodes run, how they fail, and users' own agents."""

import asyncio
import time
from collections import Counter

import pytest

from fanfold.core.errors import GraphError, InputError, WorkflowExecutionError
from fanfold.drivers.scripted import ScriptedDriver
from fanfold.graph import interpreter
from fanfold.graph.own_agents import agent
from fanfold.graph.registry import REGISTERED
from fanfold.jobs.graphs import run_graph, run_graph_sync
from tests.graph.building import graph, llm, mapped, node, result_of


class Crowd:
    """An agent that notes how many of its calls overlap. The first ones wait until `expected` of them do."""

    def __init__(self, expected):
        self.expected = expected
        self.inside, self.peaks, self.order = Counter(), Counter(), []
        self.full = asyncio.Event()

    async def __call__(self, inputs):
        self.order.append(inputs.get("name"))
        keys = ["all", inputs.get("kind")]
        self.inside.update(keys)
        self.peaks |= self.inside
        if self.inside["all"] >= self.expected:
            self.full.set()
        await self.full.wait()
        await asyncio.sleep(0)
        self.inside.subtract(keys)


async def test_a_node_starts_as_soon_as_its_own_inputs_are_ready():
    released = asyncio.Event()

    async def release():
        released.set()

    written = graph(slow=node("wait"), first=node("sleeperAgent"), second=node("release", {"after": ":first"}))
    result = await run_graph(written, agents={"wait": released.wait, "release": release})
    assert result.data == {"slow": True, "first": {}, "second": None}


async def test_without_a_concurrency_more_than_eight_nodes_run_at_once():
    crowd = Crowd(30)
    await result_of(mapped(list(range(30)), graph(x=node("crowd"))), agents={"crowd": crowd})
    assert crowd.peaks["all"] == 30


async def test_child_graphs_share_the_roots_caps_and_their_parents_take_no_room():
    crowd = Crowd(4)
    leaf = graph(a=node("crowd", {"kind": "scarce"}, label="scarce"), b=node("crowd", label="uncapped"))
    written = graph(
        outer=mapped([1, 2, 3, 4, 5], graph(inner=mapped([1, 2], {**leaf, "concurrency": 100}, label="scarce")))
    )
    await run_graph({**written, "concurrency": {"global": 4, "labels": {"scarce": 1}}}, agents={"crowd": crowd})
    assert (crowd.peaks["all"], crowd.peaks["scarce"], len(crowd.order)) == (4, 1, 20)


async def test_a_higher_priority_leaves_the_queue_first_and_ties_keep_their_order():
    crowd = Crowd(1)
    priorities = {"running": 0, "low": -1, "tie1": 0, "high": 5, "tie2": 0}
    nodes = {name: node("crowd", {"name": name}, priority=priority) for name, priority in priorities.items()}
    nodes["urgent"] = node("crowd", {"name": "urgent", "after": ":high"}, priority=9)
    await run_graph({"nodes": nodes, "concurrency": 1}, agents={"crowd": crowd})
    assert crowd.order == ["running", "high", "urgent", "tie1", "tie2", "low"]


async def test_a_child_that_times_out_gives_its_room_back():
    stuck = graph(a=node("sleeperAgent", params={"duration": 1e9}), b=node("sleeperAgent", params={"duration": 1e9}))
    guarded = graph(x=node("nestedAgent", graph=stuck, timeout=20))
    written = graph(
        first=node("nestedAgent", graph=guarded, params={"supressError": True}),
        then=node("sleeperAgent", {"v": ":first.onError.message"}),
    )
    assert (await run_graph({**written, "concurrency": 1})).data["then"] == {"v": "Timeout"}


async def test_a_timeout_does_not_run_while_a_query_waits_for_admission_or_a_child_for_room():
    async def answer(prompt, options):
        await asyncio.sleep(1.5 if prompt == "first" else 0)
        return prompt

    for_a_slot = graph(first=llm("first"), second=llm("second", timeout=1200))
    for_room = graph(outer=node("nestedAgent", graph=graph(second=llm("second")), timeout=1200), first=llm("first"))
    slot, room = await asyncio.gather(
        run_graph(for_a_slot, driver=ScriptedDriver(answer), concurrency=1),
        run_graph({**for_room, "concurrency": 1}, driver=ScriptedDriver(answer)),
    )
    assert slot.data["second"] == room.data["outer"]["second"] == {"text": "second"}


async def test_a_failure_blocks_only_its_dependents_and_can_be_continued_without_paying_again():
    broken = [ValueError("the disk is on fire")]

    def flaky():
        if broken:
            raise broken.pop()
        return "fixed"

    driver = ScriptedDriver(lambda prompt, options: prompt.upper())
    written = graph(bad=node("flaky"), blocked=llm(":bad"), free=llm("one"), later=llm("${:free.text} two"))
    with pytest.raises(WorkflowExecutionError, match="node 'bad': ValueError: the disk is on fire") as failure:
        await run_graph(written, driver=driver, agents={"flaky": flaky})
    assert [request.text for request in driver.requests] == ["one", "ONE two"]
    assert failure.value.consumed_usage.total_tokens == 6

    result = await run_graph(written, driver=driver, agents={"flaky": flaky}, context=failure.value.context)
    assert result.data["blocked"] == {"text": "FIXED"}
    assert (len(driver.requests), result.consumed_usage.total_tokens) == (3, 10)


@pytest.mark.parametrize(("of_graph", "of_node", "calls"), [(None, None, 1), (None, 2, 3), (1, None, 2), (3, 0, 1)])
async def test_retry_gives_extra_attempts_and_the_graphs_is_the_default(of_graph, of_node, calls):
    driver = ScriptedDriver(lambda prompt, options: "no tool")
    written = graph(it=llm("x", repeatUntil={"exists": ".tool"}, retry=of_node))
    with pytest.raises(WorkflowExecutionError, match="Repeat Until"):
        await run_graph({**written, "retry": of_graph}, driver=driver)
    assert len(driver.requests) == calls


async def test_each_attempt_has_its_own_timeout():
    hangs = [True, False]

    async def sometimes():
        if hangs.pop(0):
            await asyncio.Event().wait()
        return "done"

    assert await result_of(node("sometimes", timeout=500, retry=1), agents={"sometimes": sometimes}) == "done"


async def test_the_clock_is_read_once_for_a_node():
    before = time.time() * 1000
    seen = await result_of(node("copyAgent", {"ms": "@now", "s": "@now_s", "text": "${@now_ms}"}))
    assert before - 1 <= seen["ms"] <= time.time() * 1000
    assert (seen["s"], seen["text"]) == (seen["ms"] // 1000, str(seen["ms"]))


async def test_console_prints_to_standard_error_and_cannot_drive_the_terminal(capsys):
    await run_graph(
        graph(
            s={"value": "static", "console": {"after": True}},
            both=node("copyAgent", {"a": 1}, params={"namedKey": "a"}, console=True),
            parts=node("copyAgent", {"a": "x"}, console={"before": "starting", "after": {"got": ".a"}}),
            said=node("consoleAgent", {"text": "\x1b[2Jhello"}),
        )
    )
    assert capsys.readouterr() == ("", 'static\n{\n  "a": 1\n}\n1\nstarting\n{\n  "got": "x"\n}\n\\x1b[2Jhello\n')


def test_a_registered_function_gets_copies_without_undefined(monkeypatch):
    monkeypatch.setitem(REGISTERED, "tally", None)

    @agent(name="tally")
    def count(inputs, params):
        inputs["list"].append(params["extra"])
        return {len(inputs["list"]): tuple(inputs["list"]), "keys": list(inputs)}

    written = graph(
        s={"value": [1], "isResult": True}, it=node("tally", {"list": ":s", "gone": ":s.x"}, params={"extra": 2})
    )
    assert run_graph_sync(written).data == {"s": [1], "it": {"2": [1, 2], "keys": ["list"]}}


async def test_an_awaitable_that_a_plain_function_returns_is_awaited():
    assert await result_of(node("mine", {"v": 1}), agents={"mine": lambda inputs: asyncio.sleep(0, inputs["v"])}) == 1


async def test_a_function_that_does_not_fit_is_named():
    with pytest.raises(InputError, match=r"'mine' must be a function that takes \(inputs\)"):
        await result_of(node("mine"), agents={"mine": lambda a, b, c: 1})
    with pytest.raises(WorkflowExecutionError, match="type set is not JSON data"):
        await result_of(node("mine"), agents={"mine": lambda: {1}})


@pytest.mark.parametrize("link", [node("copyAgent"), node("sleeperAgent", params={"duration": 0})])
async def test_a_long_chain_hits_no_recursion_limit(link):
    nodes = {
        f"n{i}": {**link, "inputs": {"v": f":n{i - 1}.v.add(1)"}, "isResult": i == 1200} for i in range(1200, 0, -1)
    }
    assert (await run_graph({"nodes": {**nodes, "n0": {"value": {"v": 0}}}})).data == {"n1200": {"v": 1200}}


@pytest.mark.parametrize("wrap", [lambda child: node("nestedAgent", graph=child), lambda child: mapped([1], child)])
async def test_graphs_nest_up_to_the_limit(wrap):
    written = graph(x=llm("deep"))
    for _ in range(50):
        written = graph(x=wrap(written))
    assert "deep" in (await run_graph(written, model="echo")).output
    with pytest.raises(GraphError, match="50 deep"):
        await run_graph(graph(x=wrap(written)))


async def test_what_grows_without_end_is_stopped_at_a_limit(monkeypatch):
    monkeypatch.setattr(interpreter, "MAX_ROUNDS", 3000)
    itself = graph(x=node("nestedAgent", {"g": ":g"}, graph=":g"))

    def growing(step):
        nodes = graph(v={"value": "x", "update": ":next.v", "isResult": True}, next=node("copyAgent", {"v": step}))
        return {**nodes, "loop": {"while": True}}

    for written, limit in [
        (growing(":v"), "3,000 rounds"),
        (growing("${:v}${:v}"), "64,000,000 characters"),
        ({**growing([":v"]), "loop": {"count": 2000}}, "200 levels"),
        (graph(g={"value": itself}, **itself["nodes"]), "50 deep"),
        (graph(x=node("countingAgent", params={"count": 1e12})), "1,000,000"),
    ]:
        with pytest.raises(WorkflowExecutionError, match=limit):
            await run_graph(written)


async def test_a_loop_that_never_waits_can_still_be_timed_out():
    spinning = {**graph(x=node("countingAgent", params={"count": 20_000})), "loop": {"while": True}}
    with pytest.raises(WorkflowExecutionError, match="Timeout"):
        await result_of(node("nestedAgent", graph=spinning, timeout=20))


async def test_the_output_is_the_one_results_text_or_else_json():
    assert (await run_graph(graph(a=llm("Hi")), model="echo")).output == "Hi"
    assert (await run_graph(graph(a=node("copyAgent", {"n": 1.0})))).output == '{"a":{"n":1}}'
