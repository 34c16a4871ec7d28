"""The built-in agents. Importing this package registers them."""

from fanfold.graph.agents import arrays, basic, compare, fetch, llm, nesting, objects, text

__all__ = ["arrays", "basic", "compare", "fetch", "llm", "nesting", "objects", "text"]
