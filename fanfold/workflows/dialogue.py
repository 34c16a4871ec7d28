"""`dialogue`: the assistant's next turn in a conversation."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from fanfold.core.results import WorkflowResult
from fanfold.prompts import builtin
from fanfold.prompts.compiler import Prompt
from fanfold.prompts.modules import Context
from fanfold.workflows.base import Workflow, phase
from fanfold.workflows.setup import Options, Setup
from fanfold.workflows.stream import state_of

if TYPE_CHECKING:
    from fanfold.engine.run.context import Run

_UPDATE_STATE = Prompt(builtin.update_talk_state)


class DialogueOptions(Options):
    two_pass: bool = False
    """Whether the model writes private notes first, and then answers from them."""
    maintain_state: bool = False
    """Whether to show the `state`, and bring it up to date with one more query."""
    include_materials: bool = True
    """Whether to show the `materials`, if there are any."""


async def dialogue(run: Run, setup: Setup[DialogueOptions], context: Context) -> WorkflowResult:
    options = setup.options
    history = list(context.get("messages") or ())
    window = context.get("range") or {}
    shown = {**context, "messages": history[window.get("start") : window.get("end")]}
    modules = [builtin.dialogue_base]
    if options.maintain_state:
        modules.append(builtin.with_talk_state)
    if options.include_materials and context.get("materials"):
        modules.append(builtin.with_materials)

    changes: dict[str, Any] = {}
    metadata: dict[str, Any] = {"twoPass": options.two_pass}
    notes = ""
    if options.two_pass:
        prompt = setup.prompt(*modules, builtin.first_of_two_pass_response, leave_out=setup.answer_sections)
        with phase("firstPass", where="first pass"):
            notes = (await setup.ask(run, prompt, shown, name="notes")).content
        shown["preparationNote"] = changes["preparationNote"] = {"content": notes}
        metadata["preparationNoteLength"] = len(notes)
        modules.append(builtin.second_of_two_pass_response)
    with phase("secondPass" if options.two_pass else "singlePass", notes):
        answer = await setup.ask(run, setup.prompt(*modules), shown, name="answer")

    turn = {"role": "assistant", "content": answer.content}
    changes["messages"] = [*history, turn]
    if options.maintain_state:
        with phase("stateUpdate", answer.content, "state update"):
            state = await setup.ask(run, _UPDATE_STATE, {**shown, "messages": [*shown["messages"], turn]}, name="state")
        changes["state"] = state_of(state)
        metadata["state"] = state.content
    result = setup.result(run, answer, **metadata)
    result.context = changes
    return result


WORKFLOW = Workflow(dialogue, DialogueOptions, takes="messages", row_fields=("state", "materials"))
