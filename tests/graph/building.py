"""Short ways to write graphs in tests."""

from fanfold.jobs.graphs import run_graph


def graph(**nodes):
    return {"nodes": nodes}


def node(agent, inputs=None, **keys):
    """A result node. Write `if_` for `if`."""
    keys = {key.rstrip("_"): value for key, value in keys.items()}
    return {"agent": agent, "inputs": inputs or {}, "isResult": True, **keys}


def llm(prompt, **keys):
    return node("openAIAgent", {"prompt": prompt}, **{"output": {"text": ".text"}, **keys})


def mapped(rows, child, inputs=None, **keys):
    return node("mapAgent", {"rows": rows, **(inputs or {})}, graph=child, **keys)


async def result_of(only_node, **options):
    return (await run_graph(graph(it=only_node), **options)).data.get("it")
