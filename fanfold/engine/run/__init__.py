"""What a workflow sees: the run context, with its queries, maps and steps."""
