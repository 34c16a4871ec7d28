"""The limits of graphs. docs/graphs.md states each one."""

MAX_NODES = 100_000
"""In one graph, with the child graphs that are written inside it."""
MAX_NESTING = 50
MAX_ROUNDS = 100_000
MAX_RETRIES = 1_000
MAX_ITEMS = 1_000_000
"""Rows of one map, and elements of an array that an agent makes."""
MAX_TEXT = 64_000_000
"""Characters that one template or agent makes, and bytes of one fetched response."""
