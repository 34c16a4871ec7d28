"""The prompt modules of the linear workflows, and the table of modules that a job file can name."""

from __future__ import annotations

from typing import Any

from fanfold.core.errors import InputError
from fanfold.core.usage import estimate_tokens
from fanfold.prompts.elements import Element, as_text, content_attachments
from fanfold.prompts.modules import Context, Module, ModuleLike, UnlessShown, merge

_CUT_HARD_FROM = 0.8


def note_text(note: Any) -> str:
    """The text of a state or a note, which a context holds as a string or as `{"content": ...}`."""
    return as_text(note["content"] if isinstance(note, dict) and "content" in note else note)


def _chunks(context: Context) -> list[Element]:
    return [{**chunk, "type": "chunk"} for chunk in context.get("chunks", ())]


def _attachments(context: Context) -> list[Any]:
    return [part for chunk in context.get("chunks", ()) for part in content_attachments(chunk["content"])]


def _state(context: Context) -> str:
    return note_text(context.get("state"))


def _note(context: Context) -> str:
    return note_text(context.get("preparationNote"))


def _part_of_more(context: Context) -> str | None:
    span = context.get("range")
    if not span or span["end"] - span["start"] == span.get("total"):
        return None
    return "You see only a part of a longer text. Give the result for this part alone, with no introduction or ending."


def _preceding(context: Context) -> Element | None:
    chunks = context.get("chunks")
    if not chunks or not chunks[0].get("preceding"):
        return None
    title = "The text just before this part. Context only: do not answer, translate or repeat it"
    return {"type": "material", "title": title, "content": chunks[0]["preceding"]}


def _step(context: Context) -> str | None:
    if not (span := context.get("range")):
        return None
    is_first = not _state(context)
    if span["end"] == span.get("total"):
        return "This is the only step: your reply is the result." if is_first else "This is the last step."
    return "This is the first step: there is no state yet." if is_first else "More chunks will follow."


def _size(context: Context) -> str | None:
    if not (target := context.get("targetTokens")):
        return None
    limit = f"Keep your reply within about {target} tokens, dropping detail if you must."
    if estimate_tokens(_state(context)) > _CUT_HARD_FROM * target:
        return f"{limit} The state is near that limit already, so cut it hard before you add anything."
    return limit


def _analysis(context: Context) -> list[str] | None:
    report = note_text(context.get("analysisReport"))
    return (
        ["A first reading gave this report on the whole text. Be guided by it, but it may be wrong.", report]
        if report
        else None
    )


chunk_attachments: list[Any] = [_attachments]
"""What is left of a `chunks` section when a template shows the chunks' text."""

concat_processing: Module = {"materials": [_preceding], "chunks": [UnlessShown(_chunks)], "cue": [_part_of_more]}

stream_processing: Module = {
    "methodology": [
        "You are reading a long text in steps. Earlier chunks are gone: the state holds all that was kept of them.",
        "Work the new chunks into the state, keeping what matters from both. Reply with the new state alone.",
    ],
    "chunks": [UnlessShown(_chunks)],
    "state": [UnlessShown(_state)],
    "cue": [_step, _size],
}

summarize_base: Module = {"terms": ["The state is the summary of the text so far."]}

analyze_for_summary: Module = {
    "objective": ["Keep up a report on the text, for someone who will summarize it. Do not retell the text."],
    "instructions": [
        "Write the report in four short parts:",
        "- Purpose: what the text is for, and for whom.",
        "- Structure: every heading so far, in order.",
        "- Overview: the main subjects and claims.",
        "- Metadata: dates, keywords and references.",
    ],
    "cue": ["Now write the report on the text so far."],
}

content_summarize: Module = merge(
    summarize_base,
    {
        "objective": ["Summarize the text."],
        "instructions": ["Condense each new chunk and work it into the summary, which must read as one text."],
        "preparationNote": [UnlessShown(_note), _analysis],
        "cue": ["Now summarize the text so far."],
    },
)

with_materials: Module = {
    "guidelines": [
        "Materials are sources supplied to you, each with an id. Keep what they say apart from what you know."
    ],
    "materials": [
        UnlessShown(lambda context: [{**each, "type": "material"} for each in context.get("materials") or ()])
    ],
}

answer_with_references: Module = merge(
    with_materials,
    {
        "guidelines": [
            "After each statement, cite its source as (refs:ID). ID is a material's id, or a chunk's source and pages.",
            "Cite your own knowledge as (refs:learned-knowledge).",
            "Where sources disagree, say what each one says. Do not blend them.",
        ]
    },
)

dialogue_base: Module = {
    "methodology": ["You are the assistant in a conversation, given oldest message first. Answer the latest message."],
    "messages": [UnlessShown(lambda context: [{**each, "type": "message"} for each in context.get("messages") or ()])],
}

first_of_two_pass_response: Module = {
    "cue": [
        "Do not answer yet. Write private notes for your answer: the topic; the latest message, with what it refers to",
        "spelled out; its intent; requests still open; your goal; the facts you need; and a suitable length.",
    ]
}

second_of_two_pass_response: Module = {
    "preparationNote": ["These are your private notes. Answer from them, and give the answer alone.", _note]
}

with_talk_state: Module = {
    "terms": ["The state is your memory of the conversation: things to keep, its themes and a summary."],
    "state": [UnlessShown(_state)],
}

update_talk_state: Module = merge(
    with_talk_state,
    {
        "messages": dialogue_base["messages"],
        "cue": ["Do not continue the conversation. Write the state as it should be now, briefly, and nothing else."],
    },
)


def _notes(context: Context) -> str:
    # With tags around the notes, small models copy them out instead of merging them.
    step = context["$merge"]
    blocks = [f"Note on {each['label']}:\n{each['content']}" for each in step["notes"]]
    if "group" in context:
        blocks.append(f"These notes all belong to the group {as_text([context['group']])[1:-1]}.")
    if not step["isFinal"]:
        blocks.append("There are more notes than these. Your reply will be merged with others: keep what that needs.")
    elif missing := step.get("missingRows"):
        whose = " They may belong to any group." if "group" in context and not context.get("ownsMissingRows") else ""
        blocks.append(f"Rows of the input that failed and have no note: {missing}.{whose}")
    return "\n\n".join(blocks)


merge_notes: Module = {"inputs": [_notes]}

nullable_fields: Module = {"cue": ["Give null for a field that this part does not settle. Do not guess."]}

_NAMED: dict[str, Module] = {"withMaterials": with_materials, "answerWithReferences": answer_with_references}
MATERIAL_MODULES = frozenset(_NAMED)


def register_module(name: str, module: ModuleLike) -> None:
    """Let job files add a module to their prompt, with `modules: [NAME]`. Call this in a plug-in."""
    if name in MATERIAL_MODULES:
        raise InputError(f"'{name}' is a built-in prompt module. Choose another name.")
    _NAMED[name] = merge(module)


def named_modules() -> dict[str, Module]:
    return dict(_NAMED)
