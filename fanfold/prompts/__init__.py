"""Prompt modules, their rendering, the output format and the reply parser. Nothing here sends a query.

The names below are public, and so are the built-in modules in `builtin`.
"""

from fanfold.prompts.builtin import register_module
from fanfold.prompts.elements import attachment
from fanfold.prompts.json_text import find_json
from fanfold.prompts.parser import find_tag, find_tags
from fanfold.prompts.render import render_messages, render_text

__all__ = ["attachment", "find_json", "find_tag", "find_tags", "register_module", "render_messages", "render_text"]
