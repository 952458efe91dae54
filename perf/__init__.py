"""Benchmarks: `python -m perf [ROW ...]`."""
