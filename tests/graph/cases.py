"""The graphs with known answers.

graphai-cases.jsonl holds the answers of graphai 2.0.18 with @graphai/vanilla 2.0.12 (github.com/receptron/graphai).
"""

import json
from pathlib import Path

from fanfold.core.datafile import load_data

_HERE = Path(__file__).parent

GRAPHAI_CASES = [json.loads(line) for line in (_HERE / "graphai-cases.jsonl").read_text("utf-8").splitlines()]
LANGUAGE_CASES = [
    {
        "name": name,
        "graph": {"nodes": case["nodes"], **case.get("graph", {})},
        **({"expected": case["results"]} if "results" in case else {"error": case["error"]}),
    }
    for name, case in load_data(_HERE / "language-cases.yaml").items()
]


def as_json(value):
    """Text to compare, in which key order does not count, but true and 1, or 2 and 2.0, differ."""
    return json.dumps(value, sort_keys=True, allow_nan=False)
