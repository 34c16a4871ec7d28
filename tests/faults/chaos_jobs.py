"""Jobs of every kind, which can check their own rows and bills."""

import secrets
import time

from tests.harness import PATIENCE, eventually, marker

CALL_USAGE = {"input": 10, "output": 5}
CALL_TOKENS = sum(CALL_USAGE.values())

PART = {"nodes": {"note": {"agent": "openAIAgent", "inputs": {"prompt": ":part"}, "isResult": True}}}
GRAPH = {
    "version": 0.5,
    "nodes": {
        "notes": {"agent": "mapAgent", "inputs": {"rows": ":row.chunks"}, "params": {"rowKey": "part"}, "graph": PART},
        "report": {"agent": "openAIAgent", "inputs": {"prompt": "Merge ${:notes.toJSON()}"}, "isResult": True},
    },
}
PART["nodes"]["note"]["output"] = GRAPH["nodes"]["report"]["output"] = {"text": ".text"}
STEPS = [
    {"name": "notes", "prompt": "List.", "output": {"many": True, "fields": ["note"]}},
    {"explode": "notes"},
    {"filter": "Keep?"},
    {"where": {"note": {"not": None}}},
    {"name": "label", "prompt": "Label.", "pack": 4},
    {"reduce": {"by": "team", "fields": ["label"], "prompt": "Merge."}},
    {"prompt": "Shorten."},
]
CASCADE = {"model": "openai/cheap", "agreement": 0.7}
TEAMS = 20
# A job, its rows and each row's chunks. Past 16 chunks a map is spread over the workers.
WORKFLOWS = {
    "default": ({"prompt": "Summarise.", "reduce": {"prompt": "Merge."}}, 100, 1),
    "concat": ({"workflow": "concat", "prompt": "Translate."}, 4, 20),
    "stream": ({"workflow": "stream", "prompt": "Follow.", "options": {"maxChunk": 1}}, 12, 5),
    "graph": (GRAPH, 3, 18),
    "steps": ({"steps": STEPS}, 40, 1),
    "shared": ({"prompt": "Label.", "dedupe": True, "pack": 3}, 60, 1),
    "cascade": ({"steps": [{"filter": "Keep?", "dedupe": True, "cascade": CASCADE}, {"prompt": "Label."}]}, 30, 1),
}


class Job:
    """It has a model of its own, by which the provider's bill tells it apart."""

    def __init__(self, client, workflow, round_number, *, is_padded=False):
        spec, rows, chunks = WORKFLOWS[workflow]
        self.model = f"{workflow}-{round_number}"
        self.markers = [[marker(row * chunks + chunk) for chunk in range(chunks)] for row in range(rows)]
        given = [
            {"id": row, "chunks": parts} if chunks > 1 else {"id": row, "text": parts[0], "team": row % TEAMS}
            for row, parts in enumerate(self.markers)
        ]
        for row in given if is_padded else ():
            # A column that is not sent, and makes the inputs worth their objects. A large one is fetched alone.
            row["pad"] = secrets.token_hex(6000 if row["id"] % 4 else 140_000)
        self.models = [self.model, *["cheap"] * (workflow == "cascade")]
        self.handle = client.submit(spec, given, model=f"openai/{self.model}", cache=False)

    def is_at_work(self):
        return self.handle.status().status in ("queued", "running")

    def finish(self):
        """Gives the number of rows that were taken for the cause of repeated kills, and had to be retried."""
        status = self.handle.wait(PATIENCE)
        if suspected := sum(error["count"] for error in status.errors if error["kind"] == "crash"):
            self.handle.retry()
            status = self.handle.wait(PATIENCE)
        assert (status.status, status.errors) == ("succeeded", []), f"{self.model}: {status}"
        return suspected

    def check_rows(self):
        results = list(self.handle.results())
        if self.model.startswith("steps"):
            return self._check_steps(results)
        is_graph = self.model.startswith("graph")
        found = [(each.id, (each.data["report"]["text"] if is_graph else each.output).split()) for each in results]
        # A fold's prompt has the new chunk before the state, so its answer has the latest first.
        expected = [parts[::-1] if self.model.startswith("stream") else parts for parts in self.markers]
        assert found == list(enumerate(expected)), f"{self.model}: {found}"
        status = self.handle.status()
        if len(self.models) > 1:
            report = status.steps[0].cascade
            assert 0 < report["agreed"] == report["sampled"] <= report["answered"]["own"] < len(results), report
        if status.metadata["reduced"]:
            assert status.output.split() == [parts[0] for parts in self.markers], f"{self.model}: {status.output}"
        else:
            assert sum(each.consumed_usage.total_tokens for each in results) == status.consumed_usage.total_tokens
        return None

    def _check_steps(self, results):
        status, size = self.handle.status(), len(self.markers)
        groups = [(str(team), [parts[0] for parts in self.markers[team::TEAMS]]) for team in range(TEAMS)]
        assert [(each.id, each.output.split()) for each in results] == groups, f"{self.model}: {results}"
        assert [(step.entered, step.out) for step in status.steps] == [(size, size)] * 5 + [
            (size, TEAMS),
            (TEAMS, TEAMS),
        ]
        assert sum(step.consumed_usage.total_tokens for step in status.steps) == status.consumed_usage.total_tokens

    def check_books(self, provider):
        """What the bill has beyond the job's usage, its unknown attempts must account for."""

        def balance():
            status, bills = self.handle.status(), provider.bill().by_model
            billed = sum(bills[model].total_tokens for model in self.models)
            return (billed - status.consumed_usage.total_tokens) / CALL_TOKENS, status.unknown_attempts

        # A worker that was cut off from Redis may still be saving its answers.
        deadline = time.monotonic() + 30
        while not 0 <= (found := balance())[0] <= found[1]:
            assert time.monotonic() < deadline, f"{self.model}: {found[0]} calls are uncounted, {found[1]} unknown"
            time.sleep(0.1)

    def await_exact_bill(self, provider):
        def is_exact():
            status, bill = self.handle.status(), provider.bill().by_model[self.model]
            return (status.consumed_usage.total_tokens, status.unknown_attempts) == (bill.total_tokens, 0)

        eventually(is_exact, 30)
