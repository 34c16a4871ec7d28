"""The HTTP API and the dashboard, which `fanfold serve` runs. They need the extra `web`."""
