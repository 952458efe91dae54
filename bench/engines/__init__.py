"""The loops that drive a batch of runs, and the scheduling of chunks."""
