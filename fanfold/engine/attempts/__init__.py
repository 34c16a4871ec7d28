"""The one way to admit, send and settle an attempt, live or in a provider's batch."""
