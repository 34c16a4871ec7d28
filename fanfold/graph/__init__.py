"""GraphAI's graph language: `compiler` checks a graph, `interpreter` runs it, and `agents` do its nodes' work."""
