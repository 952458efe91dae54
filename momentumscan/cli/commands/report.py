"""`momentumscan report`"""

import os
from pathlib import Path
from typing import Annotated

import typer

from momentumscan.cli import options


def command(
    arguments: Annotated[
        list[str] | None,
        typer.Argument(
            metavar="[RESULTS... | NAME=VALUES...]",
            help="Directories from `scan --out`. Without any, the built-in studies, with these parameters.",
        ),
    ] = None,
    out: options.ReportDirectory = Path("report"),
    study: Annotated[list[str] | None, typer.Option(help="A built-in study to run alone; may be repeated.")] = None,
    metric: Annotated[str | None, typer.Option(metavar="NAME", help="The column that the report leads with.")] = None,
    maximise: Annotated[bool, typer.Option("--maximise", help="A larger metric is better.")] = False,
) -> None:
    """Write an offline HTML report, with its figures and tables, of scans or of the built-in studies."""
    directories = [argument for argument in arguments or () if "=" not in argument or os.path.isdir(argument)]
    if directories:
        if study or len(arguments or ()) > len(directories):
            raise ValueError(f"a report of {directories[0]} takes no --study and no name=value: remove them")
        options.start_jax()
        from momentumscan.reports.html.report import report

        page = report(directories, out, metric=metric, maximise=maximise)
    elif metric or maximise:
        raise ValueError("--metric and --maximise are for the report of a scan: pass its directory")
    else:
        from momentumscan.bench.core.syntax import parse_axes
        from momentumscan.reports import studies

        overrides = parse_axes(arguments or ())
        options.start_jax()
        page = studies.write(out, [name for names in study or () for name in names.split(",")], overrides)
    print(f"wrote {page}")
