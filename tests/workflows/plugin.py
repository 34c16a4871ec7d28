"""The plug-in of test_every_workflow.py."""

import os
from pathlib import Path

import fanfold


@fanfold.tool
def look_up(word: str, context):
    """Find a word's meaning."""
    with (Path(os.environ["FANFOLD_CONFIG"]).parent / "tool-runs").open("a") as runs:
        runs.write(f"{context['values']['job']} {context['row']['id']}\n")
    return f"<<{word}>>"


@fanfold.workflow
async def read_word(run, word):
    return await run.query(f"Repeat {word}")


@fanfold.workflow
async def word_by_word(run, row, job):
    outcomes = await (await run.map(read_word, row["text"].split())).load()
    return await run.query("Join these: " + " ".join(outcome.value for outcome in outcomes))
