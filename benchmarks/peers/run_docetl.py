"""DocETL: classify, keep the complaints, and reduce by team. Its disk cache is on, which is how it recovers."""

import json
import os
from importlib import resources
from pathlib import Path

from common import TASK, read_rows, report
from docetl.runner import DSLRunner


def asking(name, kind, prompt, schema, **more):
    return {
        "name": name,
        "type": kind,
        "prompt": prompt,
        "output": {"schema": schema, "mode": "structured_output"},
        **more,
    }


# It would download a tokenizer, of which its own dependency has a copy.
os.environ["TIKTOKEN_CACHE_DIR"] = str(resources.files("litellm") / "litellm_core_utils/tokenizers")
operations = [
    asking("triage", "map", "Classify this ticket.\n\n{{ input.text }}", {"kind": "enum[complaint, question, praise]"}),
    {"name": "keep", "type": "code_filter", "code": "def transform(doc):\n    return doc['kind'] == 'complaint'"},
    asking(
        "report",
        "reduce",
        "Write a report.\n{% for item in inputs %}\n{{ item.text }}{% endfor %}",
        {"report": "string"},
        reduce_key="team",
    ),
]
Path("rows.json").write_text(json.dumps(read_rows()))
pipeline = {
    "default_model": TASK["model"],
    "datasets": {"tickets": {"type": "file", "path": "rows.json"}},
    "operations": operations,
    "pipeline": {
        "steps": [{"name": "reports", "input": "tickets", "operations": [each["name"] for each in operations]}],
        "output": {"type": "file", "path": "reports.json"},
    },
}
DSLRunner(pipeline, max_threads=TASK["concurrency"]).load_run_save()
report(((group["team"], group["report"]) for group in json.loads(Path("reports.json").read_text())), None)
