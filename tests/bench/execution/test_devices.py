"""Several local devices, with JAX's virtual CPU devices in place of GPUs."""

import os
import subprocess
import sys

import numpy as np
import pandas as pd
from pandas.testing import assert_frame_equal

import momentumscan as ms

SCRIPT = """
import sys
import numpy as np
import momentumscan as ms
from momentumscan.bench.engines import selection, xla_engine
from momentumscan.bench.store import parts

used, advance = set(), xla_engine.XlaEngine._advance

def record_devices(*arguments):
    table = advance(*arguments)
    used.update(device.id for device in table[2].status.devices())
    return table

selection.find_reason_for_xla = lambda *arguments: "forced by a test"
xla_engine.XlaEngine._advance, parts.MAX_PART_ROWS = record_devices, 1000  # a part is then less than one chunk
xla_engine.CPU_COMPILER_OPTIONS["xla_backend_optimization_level"] = 3
axes = {"kappa": np.geomspace(2, 1000, 40), "start": np.linspace(-5, 5, 1000), "max_iter": 200}
for name, options in {"memory": {}, "stored": {"out": "rows"}, "cells": {"out": "over", "over": "start"}}.items():
    used.clear()
    ms.scan("lrp", "heavy_ball", **axes, **options).to_parquet(f"{name}.parquet")
    assert used == {0, 1, 2}, (name, used)
"""


def test_every_device_works_and_the_table_is_the_same(tmp_path, force_xla):
    force_xla()
    subprocess.run(
        [sys.executable, "-c", SCRIPT],
        cwd=tmp_path,
        env=os.environ | {"JAX_NUM_CPU_DEVICES": "3", "JAX_PLATFORMS": "cpu"},
        check=True,
    )
    axes = {"kappa": np.geomspace(2, 1000, 40), "start": np.linspace(-5, 5, 1000), "max_iter": 200, "device": "cpu"}
    for name, over in {"memory": None, "stored": None, "cells": "start"}.items():
        table = pd.read_parquet(tmp_path / f"{name}.parquet")
        assert_frame_equal(table, ms.scan("lrp", "heavy_ball", **axes, over=over), check_exact=True)
        assert table.attrs["device"] == "3 × cpu"
