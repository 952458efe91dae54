"""`momentumscan bifurcation`"""

from typing import Annotated

import typer

from momentumscan.bench.core import defaults
from momentumscan.cli import options, output


def command(
    problem: options.ProblemName,
    method: options.MethodNames,
    axes: options.Axes = None,
    steps: Annotated[int, typer.Option(help="The number of final iterates to keep.")] = 128,
    out: options.TableFile = None,
    configs: options.Configs = None,
    tol: options.Tol = defaults.TOL,
    max_iter: options.MaxIter = defaults.MAX_ITER,
    device: options.Device = defaults.DEVICE,
) -> None:
    """Show each run's last iterate, period and Lyapunov exponent. --out writes the last --steps iterates."""
    kwargs = options.read_axes(axes, command)
    output.require_new_file(out)
    options.start_jax()
    from momentumscan.bench.regions.bifurcation import bifurcation

    kwargs |= {"steps": steps, "configs": configs, "tol": tol, "max_iter": max_iter, "device": device}
    table = bifurcation(problem, method.split(","), **kwargs)
    output.show_rules(table.attrs)
    output.show_table(table if out else table.drop_duplicates("run", keep="last").drop(columns="run"), out)
