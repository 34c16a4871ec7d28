"""Measurements of fanfold, alone and beside its peers, against the loopback provider. See `python -m benchmarks -h`."""
