"""The flagship with `over="start"` in hand-written CUDA, through CuPy."""

from pathlib import Path

import numpy as np
import pandas as pd

THREADS = 128


def make_flagship_job(script):
    import cupy

    kernel = cupy.RawKernel(Path(__file__).with_suffix(".cu").read_text(), "flagship")
    kappa, beta, start = script.axes.values()
    runs = len(kappa) * len(beta) * len(start)

    def compute_table():
        outcomes, counts = cupy.empty(runs, np.int8), cupy.empty(runs, np.int32)
        lengths = map(np.int32, (len(beta), len(start), runs, script.budget))
        kernel(
            (-(-runs // THREADS),), (THREADS,), (*map(cupy.asarray, (kappa, beta, start)), *lengths, outcomes, counts)
        )
        converged, slowest = (outcomes == 0).reshape(-1, len(start)).sum(1), counts.reshape(-1, len(start)).max(1)
        cells = {"kappa": kappa.repeat(len(beta)), "beta": np.tile(beta, len(kappa))}
        return pd.DataFrame(cells | {"converged": cupy.asnumpy(converged), "iterations": cupy.asnumpy(slowest)})

    return compute_table
