"""The rows and the question that every contender is given, and the check of what comes back."""

import json
import random
from collections import Counter
from dataclasses import dataclass

# A model that the contenders' price lists know, so that those that price a reply do so.
MODEL = "gpt-4.1-mini"
INSTRUCTION = "Summarise this document in one sentence."
SCHEMA = {
    "type": "object",
    "properties": {"summary": {"type": "string"}},
    "required": ["summary"],
    "additionalProperties": False,
}
RESPONSE_FORMAT = {"type": "json_schema", "json_schema": {"name": "summary", "strict": True, "schema": SCHEMA}}


@dataclass(frozen=True)
class Workload:
    rows: int
    concurrency: int
    """Queries in flight, on each worker if there are any."""
    row_bytes: int = 2000
    structured: bool = False
    rpm: int | None = None
    """The request limit that the contender is told."""
    limit_in_headers: bool = False
    careful: bool = False
    """Turn on whatever a peer offers against faults, even if it costs speed."""
    distinct: int | None = None
    """Past this many rows, the texts repeat."""
    flags: tuple = ()
    """More for fanfold."""


def marker(number):
    return f"<<row-{number}>>"


def rows_of(workload):
    """Made-up words at the frequencies of prose, so that a store that compresses them gains no more than it should."""
    chance = random.Random(0)
    letters = "eeeeeetttttaaaaoooiiinnnssshhrrddllcumwfgypbvk"
    words = ["".join(chance.choices(letters, k=chance.randint(2, 4 if rank < 50 else 10))) for rank in range(5000)]
    prose = " ".join(chance.choices(words, [1 / rank for rank in range(1, 5001)], k=100_000))
    for number in range(workload.rows):
        original, room = number % (workload.distinct or workload.rows), len(prose) - workload.row_bytes
        start = original * 7919 % room if workload.distinct else chance.randrange(room)
        text = f"{marker(original)} {prose[start : start + workload.row_bytes]}"
        yield {"id": str(number), "text": text[: workload.row_bytes]}


def write_lines(path, records):
    with path.open("w") as out:
        out.writelines(json.dumps(record) + "\n" for record in records)


def map_graph(workload):
    """A mapAgent of LLM nodes over the static node `rows`, for GraphAI and fanfold alike."""
    llm = {
        "agent": "openAIAgent",
        "params": {"model": MODEL, **({"response_format": RESPONSE_FORMAT} if workload.structured else {})},
        "inputs": {"prompt": INSTRUCTION + "\n\n${:row.text}"},
        "output": {"text": ".text", "tokens": ".usage.total_tokens"},
        "isResult": True,
    }
    if workload.careful:
        # A map fails whole when one row does, unless each row's error is caught in a graph of its own.
        llm = {
            "agent": "nestedAgent",
            "inputs": {"row": ":row"},
            "params": {"supressError": True, "resultNodeId": "llm"},
            "graph": {"version": 0.5, "nodes": {"llm": {**llm, "retry": 5}}},
            "isResult": True,
        }
    child = {"version": 0.5, "nodes": {"llm": llm}}
    node = {"agent": "mapAgent", "inputs": {"rows": ":rows"}, "graph": child, "isResult": True}
    return {"version": 0.5, "concurrency": workload.concurrency, "nodes": {"rows": {"value": []}, "map": node}}


def judge(results, workload):
    """Counts rows as right, wrong (passed off as ok) or lost (failed or absent)."""
    counts, seen = Counter(right=0, wrong=0), bytearray(workload.rows)
    for result in results:
        number = int(result["id"])
        if result["status"] == "ok":
            answer = _summary(result["output"]) if workload.structured else result["output"]
            expected = marker(number % (workload.distinct or workload.rows))
            counts["right" if answer == expected and not seen[number] else "wrong"] += 1
            seen[number] = 1
    return {**counts, "lost": seen.count(0)}


def _summary(text):
    try:
        data = json.loads(text)
    except json.JSONDecodeError:
        return None
    return data.get("summary") if isinstance(data, dict) else None
