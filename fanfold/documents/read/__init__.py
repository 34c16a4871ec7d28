"""Readers: from tables, folders and Python objects to a job's rows."""
