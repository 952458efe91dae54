"""`momentumscan counterexample`"""

import shlex
from pathlib import Path
from typing import Annotated

import typer

from momentumscan.bench.core.atomic_write import write_atomically
from momentumscan.cli import options, output


def command(
    method: Annotated[str, typer.Argument(metavar="METHOD", help="A built-in, optax.NAME or file.py:name.")],
    values: Annotated[list[str] | None, typer.Argument(metavar="[NAME=VALUE]...", help="One value each.")] = None,
    dim: Annotated[int, typer.Option(help="1 for a function on the line, or 2 for one in the plane.")] = 1,
    out: Annotated[Path | None, typer.Option(help="Write the function to a new .py file.")] = None,
) -> None:
    """Build a smooth, strongly convex function on which one tuning cycles. Pass kappa=, or mu= and L=."""
    kwargs = options.read_axes(values, command)
    output.require_new_file(out, (".py",))
    options.start_jax()
    from momentumscan.bench.core.syntax import format_axis_value
    from momentumscan.bench.regions.worst_case.counterexample import find_counterexample

    example = find_counterexample(method, dim, kwargs)
    print(*example.format_summary(), sep="\n")
    if out:
        write_atomically(out, example.format_source().encode(), overwrite=False)
        tuning = [f"{name}={format_axis_value(name, value)}" for name, value in example.tuning.items()]
        print(f"wrote {out}. To see the cycle:")
        print(shlex.join(["momentumscan", "trace", f"{out}:problem", method, *tuning]))
