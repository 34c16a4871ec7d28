"""Runs jobs with steps through a real client, with a provider that answers as each test says."""

import json

from tests.harness import MODEL, marker

KIND = {"fields": {"kind": ["complaint", "praise"], "product": "text"}}
TICKETS = [
    {"name": "triage", "prompt": "Classify.", "output": KIND},
    {"where": {"kind": "complaint"}},
    {"name": "report", "reduce": {"by": "product", "fields": ["text"], "prompt": "Report on ${:group}."}},
]
PRODUCTS = ("kettle", "toaster", "blender")


def tickets(count):
    """Every fourth is praise."""
    kinds = ("complaint", "complaint", "complaint", "praise")
    return [{"id": f"t{n}", "text": f"{marker(n)} a {kinds[n % 4]} of the {PRODUCTS[n % 3]}"} for n in range(count)]


def triage_rules():
    return [
        {"contains": ["Classify", f"a {kind} of the {product}"], "json": {"kind": kind, "product": product}}
        for kind in ("complaint", "praise")
        for product in PRODUCTS
    ]


def complaints(count, product):
    return " ".join(marker(n) for n in range(count) if n % 4 != 3 and PRODUCTS[n % 3] == product)


def run(client, steps, rows, job=None, **options):
    handle = client.submit({"model": MODEL, "steps": steps, **(job or {})}, rows, **{"cache": False} | options)
    handle.wait(100)
    return handle


def counts(status):
    return {step.name: (step.entered, step.out, step.dropped, step.failed) for step in status.steps}


def write_rows(site, rows):
    return site.write("rows.jsonl", "".join(f"{json.dumps(row)}\n" for row in rows))


def assert_steps_sum_to_the_bill(status, bill):
    assert status.consumed_usage.to_json() == bill.usage
    assert sum(step.consumed_usage.total_tokens for step in status.steps) == bill.total_tokens
    assert (bill.paid_repeats, status.unknown_attempts) == (0, 0)
