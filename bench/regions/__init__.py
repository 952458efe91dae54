"""Failure strips, exact basins, attractors and best tunings."""
