"""Prompt modules, their rendering, the output format and the reply parser. Nothing here sends a query."""
