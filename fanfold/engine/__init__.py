"""The engine: the run context, its three durable operations, and the runner of rows."""
