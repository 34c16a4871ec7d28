"""What nodes print. It goes to standard error, since standard output may carry a job's JSON."""

from __future__ import annotations

import re
import sys
from typing import Any

from fanfold.core.codec import UNDEFINED
from fanfold.core.values import is_truthy, to_json_text
from fanfold.graph.model import Console

_TERMINAL_CONTROLS = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]")


def show(value: Any) -> None:
    text = value if isinstance(value, str) else "undefined" if value is UNDEFINED else to_json_text(value)
    print(_TERMINAL_CONTROLS.sub(lambda found: repr(found[0])[1:-1], text), file=sys.stderr)


def show_before(console: Console, inputs: Any) -> None:
    if is_truthy(console.before):
        show(inputs if console.before is True else console.before)


def show_after(console: Console, result: Any) -> None:
    if callable(console.after):
        show(console.after(result))
    elif is_truthy(console.after):
        show(result if console.after is True else console.after)
