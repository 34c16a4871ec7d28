"""Submitting, following and controlling jobs, embedded or on a cluster."""
