"""Asking once more when an answer's quotes are not in what the model was given."""

from __future__ import annotations

from collections.abc import Awaitable, Callable, Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any, TypeVar

import orjson

from fanfold.core.errors import QueryError
from fanfold.core.messages import Message
from fanfold.engine.run.threads import in_thread
from fanfold.prompts.modules import Context
from fanfold.prompts.quote_fields import Path, quotes_in, spelled

if TYPE_CHECKING:
    from fanfold.engine.run.context import Run
    from fanfold.engine.run.query import Answer

Value = TypeVar("Value")

_MOST_NAMED, _MOST_SHOWN = 20, 200
_AGAIN = (
    "These quotes are not in the text:\n{quotes}\n"
    "A quote is one unbroken passage, copied word for word. Reply again in full, with each of these corrected."
)


def texts_in(value: Any, path: Path = ()) -> Iterator[tuple[Path, str]]:
    if isinstance(value, str):
        yield path, value
    elif isinstance(value, list | tuple):
        for index, part in enumerate(value):
            yield from texts_in(part, (*path, index))
    elif isinstance(value, Mapping) and not str(value.get("type")).startswith("image"):
        for key, part in value.items():
            yield from texts_in(part, (*path, str(key)))


async def off_the_loop(run: Run, search: Callable[[], Value]) -> Value:
    with run.busy():
        found: Value = await in_thread(search)
    return found


def _decoded(text: str) -> Any:
    """Notes and tools' results are often JSON, whose escapes are not what was quoted."""
    try:
        return [text, orjson.loads(text)] if "\\" in text and text.startswith(("{", "[", '"')) else text
    except orjson.JSONDecodeError:
        return text


def _missing(schema: Mapping[str, Any], data: Any, material: Any) -> tuple[list[tuple[Path, str]], int]:
    """Also how many were found."""
    from fanfold.documents.passages import Finder

    given = dict.fromkeys(text for _, text in texts_in(material))
    texts = list(dict.fromkeys(text for _, text in texts_in(list(map(_decoded, given)))))
    missing = quotes = quotes_in(schema, data)
    # The longest is mostly the row's text, which is then prepared once for this and for placing the quotes.
    for text in (max(texts, key=len, default=""), "\n\n".join(texts)):
        if missing:
            finder = Finder(text, [quote for _, quote in missing])
            missing = [(path, quote) for path, quote in missing if not finder.find(quote)]
    return missing, len(quotes) - len(missing)


async def with_better_quotes(
    run: Run,
    schema: Mapping[str, Any],
    reply: str,
    data: Any,
    context: Context,
    history: Sequence[Message],
    ask: Callable[[list[Message]], Awaitable[Answer]],
) -> Answer | None:
    """A second answer, if the first needs one and it is no worse. `ask` adds messages to the first one's prompt.

    A query that merges or carries on earlier answers may repeat their quotes, which have had their second chance.
    """
    if run.job.host.rehearsing:
        return None
    material = [{key: value for key, value in context.items() if key != "values"}, history]
    missing, found = await off_the_loop(run, lambda: _missing(schema, data, material))
    if not missing:
        return None
    lines = [f"- {spelled(path) or 'the answer'}: {quote[:_MOST_SHOWN]}" for path, quote in missing[:_MOST_NAMED]]
    lines += [f"- and {len(missing) - _MOST_NAMED} more"] if len(missing) > _MOST_NAMED else []
    complaint = _AGAIN.format(quotes="\n".join(lines))
    try:
        second = await ask([{"role": "assistant", "content": reply}, {"role": "user", "content": complaint}])
    except QueryError as error:
        run.log("warn", f"The first answer stands, with its missing quotes. {error}", "quotes")
        return None
    if second.tool_calls:
        return None
    _, found_now = await off_the_loop(run, lambda: _missing(schema, second.data, material))
    return second if found_now >= found else None
