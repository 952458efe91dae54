"""`momentumscan trace`"""

from typing import Annotated

import typer

from momentumscan.bench.core import defaults
from momentumscan.cli import options, output


def command(
    problem: options.ProblemName,
    method: options.MethodNames,
    axes: options.Axes = None,
    steps: Annotated[int, typer.Option(help="The last step to show.")] = 100,
    every: Annotated[int, typer.Option(help="The number of steps between rows.")] = 1,
    metrics: options.Metrics = None,
    iterates: Annotated[bool, typer.Option(help="Keep x and y.")] = True,
    out: options.TableFile = None,
    configs: options.Configs = None,
    device: options.Device = defaults.DEVICE,
    dtype: options.Dtype = defaults.DTYPE,
) -> None:
    """Show the iterates of a few runs, step by step."""
    kwargs = options.read_axes(axes, command)
    output.require_new_file(out)
    options.start_jax()
    from momentumscan.bench.trace import trace

    kwargs |= {"steps": steps, "every": every, "metrics": options.read_metrics(metrics), "iterates": iterates}
    table = trace(problem, method.split(","), device=device, dtype=dtype, configs=configs, **kwargs)
    output.show_rules(table.attrs)
    output.show_table(table, out)
