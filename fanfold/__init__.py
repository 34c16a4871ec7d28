"""Bulk LLM jobs that lose no row, pay once and report the true bill."""
