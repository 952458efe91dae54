"""The files that rows and commands read. Each is made once, by another process, so that it costs them no memory."""

import os
import subprocess
import sys
import tempfile
from pathlib import Path

from perf.sizes import select_size

if "PERF_FILES" not in os.environ:  # child processes share this directory
    _directory = tempfile.TemporaryDirectory()
    os.environ["PERF_FILES"] = _directory.name

ROWS = {  # tiny, small and large
    "result": (100, 1000, 4_000_000),
    "trained": (8, 64, 4000),
    "configs.csv": (100, 1000, 250_000),
    "data.csv": (100, 1000, 100_000),
    "data.xlsx": (100, 1000, 5000),
}


def get_or_create_file(name, size):
    rows = select_size(size, *ROWS[name])
    if not (path := Path(os.environ["PERF_FILES"], f"{rows}-{name}")).exists():
        subprocess.run([sys.executable, "-m", "perf.files", name, str(rows), path], check=True)
    return str(path)


def make_output_path():
    """Return a path to write to."""
    return os.path.join(tempfile.mkdtemp(dir=os.environ["PERF_FILES"]), "out")


def make_flagship_axes(rows):
    """Return the keywords of the flagship, with as many starts as make so many rows."""
    import numpy as np  # not above, since a timed command imports this module for its metric

    side = 10 if rows < 100_000 else 40
    axes = {"kappa": np.geomspace(2, 1000, side), "beta": np.linspace(0, 0.99, side)}
    return axes | {"start": np.linspace(-5, 5, rows // side**2), "step": "polyak", "max_iter": 4096}


def _write_file(name, rows, path):
    import numpy as np
    import pandas as pd

    import momentumscan as ms

    random = np.random.default_rng(0)
    if name == "result":
        ms.scan("lrp", "heavy_ball", **make_flagship_axes(rows), out=path)
    elif name == "trained":
        axes = {"learning_rate": np.geomspace(1e-3, 1, rows // 4), "b1": [0.5, 0.9], "seed": range(2)}
        metrics = {"length": lambda w: (w @ w) ** 0.5}
        ms.scan("logistic", "optax.adam", **axes, batch_size=8, metrics=metrics, max_iter=200, out=path)
    elif name == "configs.csv":
        values = random.uniform([2, 0, -5], [1000, 0.99, 5], (rows, 3))
        pd.DataFrame(values, columns=["kappa", "beta", "start"]).to_csv(path, index=False)
    else:
        table = pd.DataFrame(random.normal(size=(rows, 20)).round(6)).add_prefix("feature_")
        table["target"] = (table.sum(axis=1) / 4 + random.logistic(size=rows) > 0).astype(int)
        (table.to_csv if name == "data.csv" else table.to_excel)(path, index=False)


if __name__ == "__main__":
    _write_file(sys.argv[1], int(sys.argv[2]), sys.argv[3])
