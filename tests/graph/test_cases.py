import pytest

from fanfold.core.errors import GraphError, WorkflowExecutionError
from fanfold.jobs.graphs import run_graph
from tests.graph.cases import GRAPHAI_CASES, LANGUAGE_CASES, as_json


def by_name(cases, key):
    return pytest.mark.parametrize("case", [case for case in cases if key in case], ids=lambda case: case["name"])


@by_name(GRAPHAI_CASES + LANGUAGE_CASES, "expected")
async def test_a_graph_gives_its_known_results_and_is_left_unchanged(case):
    before = as_json(case)
    result = await run_graph(case["graph"], inject=case.get("inject"))
    assert as_json(result.data) == as_json(case["expected"])
    assert as_json(case) == before


@by_name(GRAPHAI_CASES, "error")
async def test_a_graph_that_fails_in_graphai_fails_here(case):
    with pytest.raises((GraphError, WorkflowExecutionError)):
        await run_graph(case["graph"], inject=case.get("inject"))


@by_name(LANGUAGE_CASES, "error")
async def test_a_failure_names_its_cause(case):
    with pytest.raises(WorkflowExecutionError) as failure:
        await run_graph(case["graph"])
    assert case["error"] in str(failure.value)
