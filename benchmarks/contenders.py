"""How each contender is started. All read rows.jsonl in their folder, and print their usage as a last line of JSON."""

import json
import sys
from pathlib import Path

from benchmarks import environments
from benchmarks.workload import INSTRUCTION, MODEL, RESPONSE_FORMAT, SCHEMA, map_graph, rows_of

FANFOLD = Path(sys.executable).with_name("fanfold")
NO_OUTSIDE_TRAFFIC = {
    "TELEMETRY_ENABLED": "false",
    "CURATOR_VIEWER": "false",
    "LITELLM_LOCAL_MODEL_COST_MAP": "true",
    "LITELLM_LOCAL_ANTHROPIC_BETA_HEADERS": "true",
    "HF_HUB_OFFLINE": "1",
    "HF_HUB_DISABLE_TELEMETRY": "1",
}


class Contender:
    uses_workers = False

    def __init__(self, name):
        self.name = name

    def results(self, folder, report):
        if (folder / "out.jsonl").exists():
            with (folder / "out.jsonl").open() as lines:
                yield from map(json.loads, lines)


class Peer(Contender):
    def __init__(self, name, peer):
        super().__init__(name)
        self._peer = peer

    def prepare(self, folder, workload):
        """Writes what it needs into the folder, and returns its environment variables."""
        task = {
            "rows": "rows.jsonl",
            "out": "out.jsonl",
            "model": MODEL,
            "instruction": INSTRUCTION,
            "responseFormat": RESPONSE_FORMAT if workload.structured else None,
            "concurrency": workload.concurrency,
            "rpm": workload.rpm,
            "limitInHeaders": workload.limit_in_headers,
            "careful": workload.careful,
            "graph": map_graph(workload),
        }
        (folder / "task.json").write_text(json.dumps(task))
        return {"BENCHMARK_TASK": "task.json", **NO_OUTSIDE_TRAFFIC}

    def command(self, workload):
        return [environments.python_for(self._peer), environments.PEERS / f"run_{self._peer}.py"]


class PlainCelery(Peer):
    uses_workers = True
    redis_variable = "REDIS_URL"

    def worker_command(self, workload):
        return [*self.command(workload), "worker"]


class GraphAI(Peer):
    def prepare(self, folder, workload):
        return {**super().prepare(folder, workload), "NODE_PATH": str(environments.node_modules())}

    def command(self, workload):
        return ["node", environments.PEERS / "run_graphai.cjs"]


class Fanfold(Contender):
    def prepare(self, folder, workload):
        job = {"prompt": INSTRUCTION + "\n\n${:row.text}"}
        if workload.structured:
            job["output"] = {"schema": SCHEMA}
        (folder / "job.json").write_text(json.dumps(job))
        return {"FANFOLD_HOME": str(folder / "home")}

    def command(self, workload):
        return [FANFOLD, "run", "job.json", "rows.jsonl", "--out", "out.jsonl", *self._flags(workload)]

    def _flags(self, workload):
        flags = ["--model", f"openai/{MODEL}", "--json", *workload.flags]
        if not self.uses_workers:
            flags += ["--concurrency", workload.concurrency]
        return [*flags, "--rpm", workload.rpm] if workload.rpm else flags


class FanfoldOnWorkers(Fanfold):
    uses_workers = True
    redis_variable = "FANFOLD_REDIS_URL"

    def worker_command(self, workload):
        return [FANFOLD, "worker", "--concurrency", workload.concurrency]


class FanfoldMap(Fanfold):
    def prepare(self, folder, workload):
        (folder / "graph.json").write_text(json.dumps(map_graph(workload)))
        with (folder / "rows.json").open("w") as out:
            out.writelines(("," if index else "[") + json.dumps(row) for index, row in enumerate(rows_of(workload)))
            out.write("]")
        return super().prepare(folder, workload)

    def command(self, workload):
        return [FANFOLD, "run", "graph.json", "--set", "rows=@rows.json", *self._flags(workload)]

    def results(self, folder, report):
        for number, result in enumerate((report.get("data") or {}).get("map", ())):
            text = result["llm"].get("text")
            yield {"id": number, "status": "failed" if text is None else "ok", "output": text}


CONTENDERS = {
    "bare": Peer("Bare aiohttp loop", "bare"),
    "embedded": Fanfold("fanfold, embedded"),
    "worker": FanfoldOnWorkers("fanfold, on a worker"),
    "map": FanfoldMap("fanfold mapAgent"),
    "deluge": Peer("lm-deluge", "deluge"),
    "graphai": GraphAI("GraphAI mapAgent", "graphai"),
    "curator": Peer("Bespoke Curator", "curator"),
    "celery": PlainCelery("Celery, a task per query", "celery"),
}
