"""Time heavy ball's worst-case maps against AutoLyap on a sample of the stable cells, and compare the results."""

import argparse
import json
import subprocess
import sys
import time
from pathlib import Path

import numpy as np

import momentumscan as ms
from perf.measure import format_duration, get_peak_bytes, print_table_row


def time_worst_case(resolution, rates):
    centres = (np.arange(resolution) + 0.5) / resolution
    start_time = time.process_time()
    table = ms.worst_case("heavy_ball", kappa=25, step_scale=4 * centres, beta=centres, rates=rates)
    return table, time.process_time() - start_time, get_peak_bytes()


def time_autolyap(python, task, sample):
    cells = json.dumps([task, sample[["kappa", "step_scale", "beta"]].to_numpy().tolist()])
    command = [python, str(Path(__file__).with_name("rival.py"))]
    seconds, answers = json.loads(
        subprocess.run(command, input=cells, stdout=subprocess.PIPE, text=True, check=True).stdout
    )
    return seconds, np.array(answers, float)


if __name__ == "__main__":
    parser = argparse.ArgumentParser("python -m perf.worst_case", description=__doc__)
    parser.add_argument("--python", default=sys.executable, help="an interpreter that has autolyap and cvxpy")
    parser.add_argument("--sample", type=int, default=200, help="the number of cells that AutoLyap solves")
    args = parser.parse_args()
    ms.worst_case("heavy_ball", kappa=25)  # imports are not timed, on either side
    print_table_row("Map", "Ratio", "CPU a stable cell", "Memory", "AutoLyap, CPU a cell", "Answers")
    print_table_row("---", *["--:"] * 4, "---")
    for task, resolution in (("verdict", 512), ("rate", 128)):
        table, cpu, peak = time_worst_case(resolution, task == "rate")
        stable = table[table.verdict != "unstable"]
        sample = stable.sample(args.sample, random_state=0)
        rival, answers = time_autolyap(args.python, task, sample)
        if task == "verdict":
            proved = (sample.verdict == "converges").to_numpy()
            text = f"it proves {answers[proved].sum():.0f} of our {proved.sum()}, and {answers[~proved].sum():.0f} more"
        else:
            gain = np.nan_to_num(answers, nan=1) - sample.rate_high.fillna(1).to_numpy()
            text = f"ours is at worst {max(-gain.min(), 0):.1e} looser, and at best {gain.max():.1e} tighter"
        seconds_per_cell = cpu / len(stable)
        cells = f"{seconds_per_cell * 1e6:.0f} µs", f"{peak / 1e9:.1f} GB", format_duration(rival)
        print_table_row(f"{resolution} × {resolution} {task}s", f"**{rival / seconds_per_cell:,.0f}**", *cells, text)
