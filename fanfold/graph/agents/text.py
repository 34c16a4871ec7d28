"""Agents that fill, cut, parse and wrap text."""

from __future__ import annotations

import math
import re
from typing import Any

from fanfold.core import values
from fanfold.core.codec import UNDEFINED
from fanfold.core.errors import NodeError
from fanfold.core.sources import fenced_block
from fanfold.core.values import SPACES, is_truthy, or_default, to_text
from fanfold.graph.limits import MAX_ITEMS, MAX_TEXT
from fanfold.graph.registry import bad_input, built_in
from fanfold.graph.resolvers import bounded, without_missing
from fanfold.graph.task import Task

_PLACEHOLDER = re.compile(r"\$\{((?:[^}$]|\$(?!\{))*+)\}")
_BETWEEN_WORDS = re.compile(f"[-_{SPACES}]+")


@built_in("stringTemplateAgent")
def fill_template(task: Task) -> Any:
    template = task.param("template")
    if template is UNDEFINED:
        return task.input("text") if is_truthy(task.input("text")) else UNDEFINED
    return _filled(template, task.inputs)


def _filled(template: Any, inputs: dict[str, Any]) -> Any:
    if isinstance(template, list):
        return [_filled(item, inputs) for item in template]
    if isinstance(template, dict):
        return {key: _filled(item, inputs) for key, item in template.items()}
    if not isinstance(template, str):
        return template
    if whole := _PLACEHOLDER.fullmatch(template):
        return inputs.get(whole[1], template)
    return bounded(_PLACEHOLDER.sub(lambda found: to_text(inputs.get(found[1], found[0])), template))


@built_in("stringSplitterAgent")
def split(task: Task) -> Any:
    text = values.Utf16(task.text())
    size = task.number("chunkSize", 2048)
    overlap = task.number("overlap", size // 8 if math.isfinite(size) else 0)
    step = size - overlap
    if size < 0 or not 0 < step < math.inf:
        raise bad_input("the param 'chunkSize' must be a number that is larger than 'overlap'.")
    if len(text) / step >= MAX_ITEMS or len(text) / step * min(size, len(text)) > 4 * MAX_TEXT:
        raise bad_input("the chunks would be too many or too large. Raise 'chunkSize' or lower 'overlap'.")
    count = math.floor(len(text) / step) + 1
    contents = [text.slice(int(index * step), int(index * step + size)) for index in range(count)]
    return {"contents": contents, "count": count, "chunkSize": values.tidy(size), "overlap": values.tidy(overlap)}


@built_in("stringCaseVariantsAgent")
def case_variants(task: Task) -> Any:
    words = _BETWEEN_WORDS.split(task.text().strip(SPACES).lower())
    suffix = task.param("suffix")
    if is_truthy(suffix) and words[-1] != suffix:
        words.append(to_text(suffix))
    normalized = " ".join(words)
    return {
        "lowerCamelCase": words[0] + "".join(word[:1].upper() + word[1:] for word in words[1:]),
        "snakeCase": re.sub(f"[{SPACES}]+", "_", normalized),
        "kebabCase": re.sub(f"[{SPACES}]+", "-", normalized),
        "normalized": normalized,
    }


@built_in("stringUpdateTextAgent")
def update_text(task: Task) -> Any:
    new, old = task.input("newText"), task.input("oldText")
    return without_missing({"text": new if values.is_true(new) else "" if old is UNDEFINED else old})


@built_in("jsonParserAgent")
def convert_json(task: Task) -> Any:
    if is_truthy(task.input("data")):
        return {"text": bounded(values.to_json_text(task.input("data")))}
    text = to_text(or_default(task.input("text"), ""))
    try:
        return {"data": values.parse_json(or_default(fenced_block(text), text))}
    except ValueError as error:
        raise NodeError(f"the input 'text' is not JSON: {error}.", kind="invalid") from error


@built_in("images2messageAgent")
def images_to_message(task: Task) -> Any:
    images, image_type, prompt = task.array(), task.param("imageType"), task.input("prompt")
    if not is_truthy(image_type):
        raise bad_input("the agent needs the param 'imageType', such as png, or http for URLs.")
    detail = or_default(task.param("detail"), "auto")
    content: list[dict[str, Any]] = [{"type": "text", "text": prompt}] if is_truthy(prompt) else []
    for image in images:
        inline = {"url": f"data:image/{to_text(image_type)};base64,{to_text(image)}", "detail": detail}
        content.append({"type": "image_url", "image_url": {"url": image} if image_type == "http" else inline})
    return {"message": {"role": "user", "content": content}}
