import json
import math
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from momentumscan.cli import commands as cli_commands
from perf import __main__ as harness
from perf import commands
from perf.gpu import __main__ as gpu
from perf.gpu import ceiling, row
from perf.rows import FEATURES, GPU_ROWS, GROWTH
from perf.sizes import make_grid


def test_rows_cover_every_command_and_feature():
    names = {path.stem for path in Path(cli_commands.__file__).parent.glob("[a-z]*.py")}
    assert names - {line.split()[0] for line in commands.COMMANDS.values()} == {"explore"}  # see perf.explorer
    assert set(FEATURES) <= {*gpu.ROWS, *gpu.HOST_ROWS} <= set(GPU_ROWS) >= set(GROWTH)


def test_make_arguments_selects_small_or_large_values():
    assert (
        commands.make_arguments("strip", "small")[-1] == "1001"
        and commands.make_arguments("strip", "large")[-1] == "1000001"
    )
    assert len({commands.make_arguments("trace", "small")[-1] for _ in range(2)}) == 2


def test_make_grid_scales_by_a_numeric_size():
    def runs(size):
        return math.prod(map(len, make_grid(size, (32, 32, 256), **dict.fromkeys("abc", (np.linspace, 0, 1))).values()))

    assert runs(5.0) == 10 * runs(0.5) == 5 * runs("large") and runs("small") == 1000


def test_find_fastest_rival_continues_after_a_timeout(monkeypatch):
    script = """import json, sys, time
for name, warm in [("slow", 2), ("hangs", None), ("fast", 1), ("last", 3)][int(sys.argv[1]):]:
    print(json.dumps({"alive": name}), flush=True)
    time.sleep(0 if warm else 600)
    print(json.dumps({"name": name, "warm": warm, "first": 1}), flush=True)"""
    start, resumed = subprocess.Popen, []

    def fake(words, **options):
        resumed.append(json.loads(words[-1])[3])
        return start([sys.executable, "-c", script, str(resumed[-1])], **options)

    monkeypatch.setattr(harness.subprocess, "Popen", fake)
    monkeypatch.setattr(harness, "WARM_SECONDS", 0)
    assert harness.find_fastest_rival("row", "large", 4)["name"] == "fast" and resumed == [0, 2]


@pytest.mark.parametrize(("change", "expected"), [({}, 1), ({"error": [np.nan, np.nextafter(2, 3)]}, 0.5)])
def test_compute_agreement_counts_rows_that_are_equal_in_every_bit(change, expected):
    table = pd.DataFrame({"outcome": ["diverged", "cycle"], "error": [np.nan, 2.0], "period": pd.array([None, 3])})
    assert row.compute_agreement(table.assign(**change), table) == expected
    assert row.compute_agreement(table.assign(period=3), table) == 0.5


def test_measure_row_compares_and_times_and_print_row_rejects_a_difference(tmp_path, capsys):
    (tmp_path / "lock").touch()
    row.measure_row("flagship-over", tmp_path / "lock", is_simulated=True)
    result = {key: value for line in capsys.readouterr().out.splitlines() for key, value in json.loads(line).items()}
    assert (result["engine"], result["agreement"]) == ("CUDA kernel", 1)
    assert gpu.print_row(result | {"row": "flagship-over"})
    assert not gpu.print_row(result | {"row": "flagship-over", "agreement": 0.999})


@pytest.mark.skipif(not shutil.which("g++"), reason="needs a C++ compiler")
def test_hand_written_cuda_labels_the_flagship(tmp_path):
    (tmp_path / "host.cpp").write_text(f"""#include <cmath>
        #include <cstdio>
        #define __global__
        struct {{ int x; }} blockIdx, blockDim = {{1}}, threadIdx;
        #include "{Path(ceiling.__file__).with_suffix(".cu")}"
        int main() {{
          double kappa = 25, beta = 4.0 / 9, starts[] = {{3.0, 3.3}};
          signed char outcomes[2]; int counts[2];
          for (blockIdx.x = 0; blockIdx.x < 2; blockIdx.x++)
            flagship(&kappa, &beta, starts, 1, 2, 2, 4096, outcomes, counts);
          printf("%d %d", outcomes[0], outcomes[1]);
        }}""")
    subprocess.run(["g++", "host.cpp", "-o", "host"], cwd=tmp_path, check=True)
    assert subprocess.check_output([tmp_path / "host"], text=True) == "0 1"
