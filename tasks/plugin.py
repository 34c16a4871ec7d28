"""A plug-in. Name it in FANFOLD_PLUGINS, for the client and for every worker."""

from pydantic import BaseModel

import fanfold
from fanfold.prompts import register_module


class Document(BaseModel):
    id: str
    text: str


@fanfold.workflow
async def ask_reader(run, reader: str, text: str):
    return await run.query(f"{text}\n\nYou are {reader}. Ask one question that this text leaves open.")


@fanfold.workflow
async def review(run, document: Document, readers=("a newcomer",)):
    """Collect a question from each reader, in parallel, and then advise the author."""
    outcomes = await run.map(ask_reader, readers, {"text": document.text})
    questions = []
    async for outcome in outcomes:
        if outcome.error:
            raise outcome.error
        questions.append(outcome.value)
    advice = await run.query("Readers asked:\n" + "\n".join(questions) + "\n\nWhat should the author add?")
    return {"questions": questions, "advice": advice.content}


register_module(
    "mood",
    {"outputFormat": {"guide": [{"content": "- <mood> (required): good, bad or mixed.", "priority": 50}]}},
)
