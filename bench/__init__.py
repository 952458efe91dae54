"""Runs methods on problems: planning, engines, labels, checks and storage."""
