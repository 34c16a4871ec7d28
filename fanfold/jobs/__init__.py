"""Job files, and the workflows that run them. Importing this package registers those with the engine."""

from fanfold.jobs import runner  # noqa: F401
from fanfold.jobs.job import Job
from fanfold.jobs.load import load_job

__all__ = ["Job", "load_job"]
