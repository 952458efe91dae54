"""The defaults of a scan's options. The command line reads them without importing NumPy or JAX."""

TOL = 1e-8
MAX_ITER = 10_000
DEVICE = "auto"
DTYPE = "float64"
GOAL = "gap < 1e-10"  # of a benchmark
TUNINGS = 4000  # the maximum that a benchmark tries for each row
