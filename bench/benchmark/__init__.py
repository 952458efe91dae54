"""Tune each method on each problem, and compare them at their best."""
