"""Figures. Each reads a table and draws on an `ax`."""
