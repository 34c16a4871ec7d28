"""The places where ruamel.yaml's scanner refuses valid YAML 1.2 that graphs and prompts really contain."""

from __future__ import annotations

from typing import Any

from ruamel.yaml.scanner import Scanner

_LINE_END = "\0\r\n"


class Yaml12Scanner(Scanner):
    def check_value(self) -> Any:
        """In `{text: :node}` the second colon starts text. Only after a JSON-like key may a value touch its colon."""
        if not self.flow_level or self.reader.peek(1) in _LINE_END + " \t,[]{}":
            return super().check_value()
        last = self.tokens[-1] if self.tokens else None
        return last is not None and (last.id in ("]", "}") or (last.id == "<scalar>" and not last.plain))

    def scan_to_next_token(self) -> None:
        """A tab may stand wherever a space may, except in indentation."""
        super().scan_to_next_token()
        while self.reader.peek() == "\t":
            blanks = self._blanks()
            if self.allow_simple_key and self.reader.peek(len(blanks)) not in _LINE_END + "#":
                return
            self.reader.forward(len(blanks))
            super().scan_to_next_token()

    def scan_plain_spaces(self, indent: Any, start_mark: Any) -> Any:
        """Unquoted text may hold tabs."""
        blanks = self._blanks()
        self.reader.forward(len(blanks))
        if self.reader.peek() in _LINE_END or not blanks:
            return super().scan_plain_spaces(indent, start_mark)
        return [blanks]

    def _blanks(self) -> str:
        length = 0
        while self.reader.peek(length) in " \t":
            length += 1
        return str(self.reader.prefix(length))
