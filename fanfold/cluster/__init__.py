"""Running jobs on Celery workers."""
