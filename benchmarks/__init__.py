"""Workloads beside their peers. Run `python -m benchmarks --help` from the repository root."""
