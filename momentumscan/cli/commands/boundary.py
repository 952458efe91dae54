"""`momentumscan boundary`"""

from typing import Annotated

import typer

from momentumscan.bench.core import defaults
from momentumscan.cli import options, output


def command(
    problem: options.ProblemName,
    method: options.MethodNames,
    along: Annotated[str, typer.Option(help="The parameter along which to look.")],
    within: Annotated[str, typer.Option(metavar="LOW:HIGH", help="Its range.")],
    axes: options.Axes = None,
    over: Annotated[
        str | None,
        typer.Option(help="Axes on which no run may fail, with commas; by default starts and seeds."),
    ] = None,
    resolution: Annotated[int, typer.Option(help="The number of values in the dense scan.")] = 65,
    edge_error: Annotated[float | None, typer.Option(help="The width to narrow each edge to.")] = None,
    out: options.TableFile = None,
    configs: options.Configs = None,
    goal: options.Goal = None,
    metrics: options.Metrics = None,
    every: options.Every = None,
    tol: options.Tol = defaults.TOL,
    max_iter: options.MaxIter = defaults.MAX_ITER,
    device: options.Device = defaults.DEVICE,
) -> None:
    """Find where failure begins along one parameter, for each value of the others."""
    from momentumscan.bench.core.syntax import parse_range

    given, ends = options.read_axes(axes, command), parse_range("within", within)
    output.require_new_file(out)
    options.start_jax()
    from momentumscan.bench.regions.boundary import boundary

    given |= {"over": None if over is None else [*filter(None, over.split(","))], "configs": configs}
    given |= {"resolution": resolution, "edge_error": edge_error, "tol": tol, "max_iter": max_iter, "device": device}
    given |= {"goal": goal, "metrics": options.read_metrics(metrics), "every": every}
    table = boundary(problem, method.split(","), along=along, within=ends, **given)
    output.show_rules(table.attrs)
    if out or len(table):
        output.show_table(table, out)
    found, sets = len(table.drop(columns=["low", "high", "fails", "outcome"]).drop_duplicates()), table.attrs["sets"]
    if found < sets:
        which = f" for {sets - found:,} of {sets:,} sets of parameters" * (sets > 1)
        print(f"no edge of failure was found along {along} in [{ends[0]:g}, {ends[1]:g}]{which}")
