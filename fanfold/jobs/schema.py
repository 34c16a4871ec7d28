"""The JSON Schema of job files and graphs, for editors. `python -m fanfold.jobs.schema` prints it."""

from __future__ import annotations

import ast
import inspect
import itertools
import json
import textwrap
from typing import Any

from pydantic import BaseModel
from pydantic.json_schema import GenerateJsonSchema, models_json_schema

from fanfold.drivers.options import OPTION_NAMES
from fanfold.graph.schema import graph_definitions
from fanfold.jobs.file import JobFile
from fanfold.prompts.elements import KEYS
from fanfold.prompts.modules import SECTIONS
from fanfold.workflows.base import BUILT_IN, ROLES, built_in

_TEXT = {"type": "string"}


def _field_docstrings(model: type[BaseModel]) -> dict[str, str]:
    """pydantic can read these itself, but would do so at every start of the program."""
    docstrings = {}
    for owner in reversed(model.__mro__[: model.__mro__.index(BaseModel)]):
        [definition] = ast.parse(textwrap.dedent(inspect.getsource(owner))).body
        for pair in itertools.pairwise(ast.iter_child_nodes(definition)):
            match pair:
                case ast.AnnAssign(target=ast.Name(id=name)), ast.Expr(value=ast.Constant(value=str(text))):
                    docstrings[name] = " ".join(text.split())
    return docstrings


class _Generator(GenerateJsonSchema):
    def model_schema(self, schema: Any) -> dict[str, Any]:
        made, model = super().model_schema(schema), schema["cls"]
        for name, text in _field_docstrings(model).items():
            if (field := model.model_fields.get(name)) and (key := field.alias or name) in made["properties"]:
                made["properties"][key]["description"] = text
        return made

    def field_title_should_be_set(self, schema: Any) -> bool:
        return False

    def handle_invalid_for_json_schema(self, schema: Any, error_info: str) -> dict[str, Any]:
        # An option may take a function from Python, which a file cannot hold.
        return {"not": {}}


def _closed(properties: dict[str, Any], *required: str) -> dict[str, Any]:
    return {"type": "object", "properties": properties, "required": list(required), "additionalProperties": False}


def _ref(name: str) -> dict[str, str]:
    return {"$ref": f"#/$defs/{name}"}


def _prompt_definitions() -> dict[str, Any]:
    element = {"type": "object", "properties": {"type": {"enum": [*KEYS, "subsection"]}}}
    item = {"anyOf": [_TEXT, element]}
    sections = {name: _ref("section") for name in SECTIONS} | {"schema": {}, "outputFormat": {"type": "object"}}
    return {
        "section": {"anyOf": [item, {"type": "array", "items": item}]},
        "prompt": {"anyOf": [_TEXT, _closed(sections), _closed({"file": _TEXT}, "file")]},
        "query": _closed({name: {} for name in OPTION_NAMES}),
    }


def job_schema() -> dict[str, Any]:
    options = {name: built_in(name).options for name in BUILT_IN}
    models = [(model, "validation") for model in dict.fromkeys([JobFile, *options.values()])]
    refs, generated = models_json_schema(models, schema_generator=_Generator)  # type: ignore[arg-type]
    definitions = generated["$defs"] | _prompt_definitions() | graph_definitions()
    for step in ("JobFile", "StepKeys", "Combine", "Reduce", "ReduceStep"):
        for key in ("prompt", "query"):
            definitions[step]["properties"][key] |= _ref(key)

    job = definitions["JobFile"]
    job["properties"]["workflow"]["examples"] = list(BUILT_IN)
    job["properties"]["model"]["anyOf"] = [_TEXT, _closed(dict.fromkeys(ROLES, _TEXT), "default")]
    job["allOf"] = [
        {
            "if": {"properties": {"workflow": {"const": name}}, "required": [] if name == "default" else ["workflow"]},
            "then": {"properties": {"options": refs[model, "validation"]}},
        }
        for name, model in options.items()
    ]
    return {
        "$schema": "https://json-schema.org/draft/2020-12/schema",
        "title": "A fanfold job file or graph",
        "if": {"required": ["nodes"]},
        "then": _ref("graph"),
        "else": _ref("JobFile"),
        "$defs": definitions,
    }


if __name__ == "__main__":
    print(json.dumps(job_schema(), indent=2))
