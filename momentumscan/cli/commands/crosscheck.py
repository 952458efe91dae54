"""`momentumscan crosscheck`"""

import typer

from momentumscan.bench.core import defaults
from momentumscan.cli import options, output


def command(
    problem: options.ProblemName,
    method: options.MethodNames,
    axes: options.Axes = None,
    out: options.TableFile = None,
    configs: options.Configs = None,
    tol: options.Tol = defaults.TOL,
    max_iter: options.MaxIter = defaults.MAX_ITER,
    device: options.Device = defaults.DEVICE,
    dtype: options.Dtype = defaults.DTYPE,
    metrics: options.Metrics = None,
    goal: options.Goal = None,
    every: options.Every = None,
) -> None:
    """Compare every run of a grid with optax; exit with 1 if any disagrees."""
    kwargs = options.read_axes(axes, command)
    kwargs |= {"tol": tol, "max_iter": max_iter, "device": device, "dtype": dtype}
    kwargs |= {"metrics": options.read_metrics(metrics), "goal": goal, "every": every}
    output.require_new_file(out)
    options.start_jax()
    from momentumscan.bench.check.crosscheck import crosscheck

    table = crosscheck(problem, method.split(","), configs=configs, **kwargs)
    output.show_rules(table.attrs)
    if out:
        output.show_table(table, out)
    if not output.show_check(table):
        raise typer.Exit(output.DISAGREEMENT_STATUS)
