"""Compare the benchmark's search with a 256 × 256 grid, on ten problems: `python -m perf.tuner`."""

import numpy as np

import momentumscan as ms

GOAL = "gap < 1e-10"
CASES = [
    ("quadratic", {"kappa": 25}),
    ("quadratic", {"kappa": 1000}),
    ("quadratic", {"kappa": 100, "dim": 20}),
    ("quadratic", {"kappa": 10_000, "dim": 20}),
    ("lrp", {"start": np.linspace(-5, 5, 6)}),
    ("lrp", {"kappa": 400, "start": np.linspace(-5, 5, 6)}),
    ("lrp_2d", {}),
    ("worst_case", {"dim": 21}),
    ("rosenbrock", {}),
    ("logistic", {}),
]


def main():
    print("| Problem | Tuned | The grid's best | Share of its runs |\n|---|---|---|---|")
    for problem, axes in CASES:
        row = ms.benchmark(problem, "heavy_ball", goal=GOAL, **axes).iloc[0]
        grid = {"step_scale": np.geomspace(0.004, 4, 256), "beta": 1 - np.geomspace(1, 1e-3, 256)}
        cells = ms.scan(problem, "heavy_ball", goal=GOAL, max_iter=3 * row.iterations, over="start", **grid, **axes)
        name = " ".join([problem, *(f"{key}={value}" for key, value in axes.items() if key != "start")])
        print(f"| {name} | {row.gradients:.0f} | {cells.gradients_max.min():.0f} | {row.runs / cells.runs.sum():.1%} |")


if __name__ == "__main__":
    main()
