"""`momentumscan scan`"""

import logging
import shutil
import sys
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from momentumscan.bench.core import defaults
from momentumscan.cli import options, output
from momentumscan.reports.formatting import format_count

if TYPE_CHECKING:
    from momentumscan.bench.planning.plan import Plan


def command(
    problem: options.ProblemName,
    method: options.MethodNames,
    axes: options.Axes = None,
    over: Annotated[list[str] | None, typer.Option(help="Axes to reduce, repeated or with commas.")] = None,
    out: Annotated[
        str | None, typer.Option(metavar="DIRECTORY", help="Store the rows here. The same command resumes.")
    ] = None,
    configs: options.Configs = None,
    tol: options.Tol = defaults.TOL,
    max_iter: options.MaxIter = defaults.MAX_ITER,
    device: options.Device = defaults.DEVICE,
    dtype: options.Dtype = defaults.DTYPE,
    metrics: options.Metrics = None,
    goal: options.Goal = None,
    every: options.Every = None,
    final: Annotated[bool, typer.Option("--final", help="Add the last iterate to each row.")] = False,
    check: Annotated[bool, typer.Option(help="Cross-check a sample of the runs against optax.")] = True,
    scheduler: Annotated[
        str | None, typer.Option(metavar="ADDRESS", help="Run on the Dask cluster whose scheduler is here.")
    ] = None,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Only estimate the time, memory and disk.")] = False,
) -> None:
    """Label every run of a grid, and print a summary by outcome."""
    kwargs = options.read_axes(axes, command)
    if out and Path(out).suffix.lower() == ".csv":
        raise ValueError(f"--out must be a directory, got {out}: for a CSV, use ms.load(directory).to_csv(...)")
    options.start_jax()
    from momentumscan.bench.check.crosscheck import check_sample, summarise_crosscheck
    from momentumscan.bench.core.measures import Measures
    from momentumscan.bench.core.settings import Settings
    from momentumscan.bench.planning.arguments import ScanArguments
    from momentumscan.bench.results.provenance import make_provenance
    from momentumscan.bench.scan import execute_plan, plan_scan
    from momentumscan.cli.summary import show_summary

    reduced = [name for names in over or () for name in names.split(",")]
    settings = Settings(tol, max_iter, device, dtype, Measures(options.read_metrics(metrics), goal, every, final))
    plan = plan_scan(ScanArguments(problem, method.split(","), kwargs, settings, reduced, configs, out, scheduler))
    if code_references := options.get_code_references(axes):
        plan.request["loaded"] = code_references
    attrs = make_provenance(plan)
    location = attrs["device"] if scheduler is None else f"the Dask cluster at {scheduler}"
    print(f"{format_count(plan.run_count, 'run')} on {location}, {dtype}", flush=True)
    output.show_rules(attrs)
    if dry_run:
        return _show_estimate(plan, out, attrs["device"])
    logging.getLogger("distributed.client").disabled = True  # report a lost scheduler in one line, without Dask's log
    log = partial(print, flush=True)
    try:
        with execute_plan(plan, out, scheduler, None, with_rows=False, log=log) as (table, directory):
            show_summary(table, out if directory else None)
            if directory:
                print(f"{format_count(plan.row_count, 'row')} in {out}", flush=True)
            crosscheck = check_sample(plan, None if directory else table) if check else None
            if directory and check:
                directory.update_attrs(crosscheck=summarise_crosscheck(crosscheck))
    except KeyboardInterrupt:
        if out is not None:
            print(f"interrupted: the same command resumes from the rows stored in {out}", file=sys.stderr)
        raise
    if check and not output.show_check(crosscheck):
        raise typer.Exit(output.DISAGREEMENT_STATUS)


def _show_estimate(plan: "Plan", out: str | None, device: str) -> None:
    from momentumscan.bench.core.memory import fits_in_memory, format_bytes, get_available_memory
    from momentumscan.bench.estimate import estimate_scan
    from momentumscan.bench.results.table import Layout
    from momentumscan.bench.scan import count_table_copies
    from momentumscan.bench.store.manifest import parse_directory_path
    from momentumscan.bench.store.output_directory import read_matching_manifest
    from momentumscan.bench.store.write import create_manifest

    directory = parse_directory_path("." if out is None else out)
    resumes = out is not None and read_matching_manifest(directory, create_manifest(plan, Layout(plan)))
    cost = estimate_scan(plan, stored=out is not None)
    free = shutil.disk_usage(next(path for path in (directory, *directory.absolute().parents) if path.exists())).free
    unit, scale = next((unit, scale) for unit, scale in _SECONDS_PER_UNIT if cost.seconds >= 2 * scale or scale == 1)
    duration = f"{cost.seconds / scale:,.1f} {unit}"
    print(f"time    about {duration} on this machine's {device}, from {cost.trial_run_count:,} runs")
    print(f"table   {plan.row_count:,} rows, {format_bytes(cost.table_bytes)} in memory")
    print(f"memory  about {format_bytes(cost.memory_bytes)} at most; {format_bytes(get_available_memory())} is free")
    print(f"disk    about {format_bytes(cost.disk_bytes)}{' with --out' * (out is None)}; {format_bytes(free)} is free")
    if resumes:
        print(f"these figures are for the whole scan, but it would resume from what {out} holds")
    elif out is not None and cost.disk_bytes > free:
        print("the rows are unlikely to fit on this disk: reduce an axis with --over")
    elif out is None and not fits_in_memory(cost.table_bytes, count_table_copies(plan)):
        print("the table cannot fit in memory: reduce an axis with --over, or store the rows with --out")


_SECONDS_PER_UNIT = (("days", 86_400), ("hours", 3600), ("minutes", 60), ("s", 1))
