"""The kinds of step that a job may have."""
