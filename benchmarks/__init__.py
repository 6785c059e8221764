"""Benchmarks, each run from the top of the repository as `python -m benchmarks.<name>`."""
