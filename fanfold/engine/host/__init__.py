"""The runner of a process, for all its jobs: claims, leases, sweeps and duties."""
