"""`momentumscan benchmark`"""

import re
from pathlib import Path
from typing import Annotated

import typer

from momentumscan.bench.core import defaults
from momentumscan.cli import options, output


def command(
    positional: Annotated[
        list[str] | None,
        typer.Argument(
            metavar="[PROBLEMS [METHODS]] [NAME=VALUES]...",
            help="Problems and methods as for `scan`, with commas; by default, or as `all`, the built-in ones.",
        ),
    ] = None,
    goal: Annotated[str, typer.Option(help="What every run of a tuning must meet.")] = defaults.GOAL,
    ranges: Annotated[
        list[str] | None,
        typer.Option("--range", metavar="METHOD:NAME=LOW:HIGH", help="A range to tune within; may be repeated."),
    ] = None,
    tunings: Annotated[int, typer.Option(help="About how many to try for each row, at most.")] = defaults.TUNINGS,
    metrics: options.Metrics = None,
    every: options.Every = None,
    out: options.ReportDirectory = Path("benchmark"),
    max_iter: options.MaxIter = defaults.MAX_ITER,
    device: options.Device = defaults.DEVICE,
    dtype: options.Dtype = defaults.DTYPE,
) -> None:
    """Tune each method on each problem, and write a report with the table in LaTeX and CSV."""
    names = [text for text in positional or () if "=" not in text]
    if len(names) > 2:
        raise ValueError(f"expected name=value, not {names[2]!r}: join several problems, or methods, with commas")
    arguments = options.read_axes([text for text in positional or () if "=" in text], command)
    for name in {"problems", "methods", "ranges", "tunings", "progress"} & set(arguments):
        raise ValueError(f"{name} is not an axis: see momentumscan benchmark --help")
    for key, text in zip(("problems", "methods"), names, strict=False):
        arguments |= {} if text == "all" else {key: text.split(",")}
    arguments |= {"goal": goal, "ranges": _parse_ranges(ranges or []), "metrics": options.read_metrics(metrics)}
    options.start_jax()
    from momentumscan.bench.benchmark.table import benchmark
    from momentumscan.reports.html.benchmark import report_benchmark
    from momentumscan.reports.html.output_directory import check_output_directory

    check_output_directory(out)
    arguments |= {"tunings": tunings, "every": every, "max_iter": max_iter, "device": device, "dtype": dtype}
    table = benchmark(progress=True, **arguments)
    rows = table[table["tunings"].notna()].drop(columns=["met", "value", "tunings", "runs"]).dropna(axis=1, how="all")
    print(rows.astype(object).map(output.format_value).where(rows.notna(), "").to_string(index=False))
    if skipped_count := len(table) - len(rows):
        print(f"in {skipped_count:,} more rows the method cannot run on the problem: the report says why")
    print(f"wrote {report_benchmark(table, out)}")


def _parse_ranges(texts: list[str]) -> dict[str, dict[str, tuple[float, float]]]:
    from momentumscan.bench.core.syntax import parse_range

    ranges: dict[str, dict[str, tuple[float, float]]] = {}
    for text in texts:
        if not (match := re.fullmatch(r"(.+):(\w+)=(.*)", text)):
            raise ValueError(f"--range takes METHOD:NAME=LOW:HIGH, such as gd:step=0.01:2, not {text!r}")
        ranges.setdefault(match[1], {})[match[2]] = parse_range(match[2], match[3])
    return ranges
