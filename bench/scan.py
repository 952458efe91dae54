"""`scan`: label every run of a grid."""

import time
import warnings
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from functools import partial
from typing import TYPE_CHECKING

import pandas as pd

from momentumscan.bench.check.precision import count_float64_changes
from momentumscan.bench.core.attrs import Attrs
from momentumscan.bench.core.columns import Values
from momentumscan.bench.core.memory import check_available_memory, fits_in_memory, format_bytes
from momentumscan.bench.core.progress import progress_bar
from momentumscan.bench.core.threads import Progress, run_concurrently, run_in_threads
from momentumscan.bench.execution.executor import Executor, LocalExecutor, Remote, seconds_since
from momentumscan.bench.planning.arguments import ScanArguments, parse_arguments, use_signature
from momentumscan.bench.planning.group import Group
from momentumscan.bench.planning.plan import Plan
from momentumscan.bench.results.provenance import make_provenance
from momentumscan.bench.results.table import LARGE_ROW_COUNT, Layout, join_group_tables
from momentumscan.bench.store.assembly import TableBuilder
from momentumscan.bench.store.blas import restore_blas_threads
from momentumscan.bench.store.manifest import Location
from momentumscan.bench.store.parts import compute_table_bytes, get_column_dtypes

if TYPE_CHECKING:
    from momentumscan.bench.store.output_directory import OutputDirectory

MAX_RETURNED_BYTES = 10**9  # a larger stored table is not loaded, since `out` is meant to save memory


@use_signature(parse_arguments)
def scan(arguments: ScanArguments) -> pd.DataFrame:
    """Run a method from every combination of the axes, and return one labelled row a run.

    Args:
        problem: A built-in's name, an `ms.Problem`, or any JAX function `f(x, **parameters)`.
        method: A built-in's name, an optax optimiser, an `ms.Method`, an `(init, step)` pair, a list of
            these, or a dict whose keys name them. Each method takes the axes that it has.
        tol: A run has converged once its error stays within `tol` × min(1, its first error). From 1e-30 to under 1.
        max_iter: The budget of steps, up to 5 × 10⁸. Memory does not depend on it.
        device: "auto", "cpu" or "gpu". With "gpu", a missing one is an error.
        dtype: "float64" or "float32". The caller's own JAX settings are left as they are.
        metrics: JAX functions of the iterate, and of any parameters that they name. Each is a column, taken where
            the run ended.
        goal: Such as "held_out < 0.1": a metric, `value`, `gap` or `error`, then < or >, then a number. It replaces
            `tol`: a run has converged at the first measured step that meets it, and stops there.
        every: The steps between measurements of the error or the goal. The default is 1, but with minibatches
            enough to make measuring cheap.
        final: Whether to add the last iterate to each row, flattened, as `x` or `x_0`, `x_1`, ….
        over: Axes to reduce as the scan runs. A row is then a cell, with a count for each outcome. "start" covers
            its coordinates. A static axis cannot be reduced.
        configs: Chosen combinations, one a row, which act as the first axis: a table, or the name of a file.
        out: A directory to write the rows to during the scan. The same scan resumes there; any other is refused.
            If the table is over 1 GB, `scan` warns and returns only its counts by method and outcome: use `load`.
        client: A Dask client, cluster or scheduler's address, whose workers are to label the runs.
        progress: Whether to show a bar. By default one appears after two seconds, in a terminal or a notebook.
        **axes: For any parameter of the problem or the method, and for `start`: a value, a sequence, a named
            tuning, or a function of the other parameters. The scan is their product, in keyword order.

    >>> scan("lrp", "heavy_ball", start=[3.0, 3.3]).outcome.tolist()
    ['converged', 'cycle']
    """
    plan, out, progress = plan_scan(arguments), arguments.out, arguments.progress
    if progress is not None and any("progress" in (group.method.defaults or ()) for group in plan.groups):
        raise ValueError("progress is an option of scan, and the method has a parameter of that name: rename it")
    size = 0 if out is None else compute_table_bytes(plan, Layout(plan))
    fits = size <= MAX_RETURNED_BYTES and fits_in_memory(size)
    with execute_plan(plan, out, arguments.client, progress, with_rows=fits) as (table, _):
        if not fits:
            warnings.warn(
                f"the {plan.row_count:,} rows in {out} would take {format_bytes(size)} of memory, so scan returns "
                "only their counts by method and outcome: ms.load reads them, whole or by columns and filters",
                stacklevel=3,
            )
        return table


def plan_scan(arguments: ScanArguments) -> Plan:
    if arguments.client is not None:
        arguments = arguments._replace(settings=Remote(**vars(arguments.settings)))
    with restore_blas_threads(arguments.out):
        return arguments.make_plan()


@contextmanager
def execute_plan(
    plan: Plan,
    out: Location | None,
    client: object,
    progress: bool | None,
    *,
    with_rows: bool,
    log: Callable[[str], None] = lambda message: None,
) -> Iterator[tuple[pd.DataFrame, "OutputDirectory | None"]]:
    """Run a plan, and yield its table and its output directory, which stays locked until the context exits.

    With `out` and without `with_rows`, the table has only the counts by method and outcome.
    """

    @contextmanager
    def open_executor_with_bar(completed_run_count: int) -> Iterator[tuple[Executor, Progress | None]]:
        with open_executor(plan, client) as executor:
            if hasattr(executor, "workers"):
                count = executor.workers()
                log(f"{count} worker{'s' * (count != 1)}" if count else "waiting for a worker to join")
            with progress_bar(plan.run_count - completed_run_count, progress) as advance:
                yield executor, advance

    if out is None:
        with open_executor_with_bar(0) as (executor, advance):
            table = run_plan(plan, advance, executor)
        yield table, None
        return

    from momentumscan.bench.store.load import load  # Parquet is slow to import
    from momentumscan.bench.store.write import open_writer

    with open_writer(plan, out) as writer:
        if writer.resumed_run_count:
            log(f"{out} holds {writer.resumed_run_count:,} of them already")
        is_new = with_rows and not writer.resumed_run_count
        builder = TableBuilder(get_column_dtypes(plan, Layout(plan)), plan.row_count) if is_new else None
        with open_executor_with_bar(writer.resumed_run_count) as (executor, advance):
            attrs = writer.complete(executor, advance, builder)
        table = builder.build_table(attrs) if builder else load(out) if with_rows else _make_count_table(attrs)
        yield table, writer.directory


def _make_count_table(attrs: Attrs) -> pd.DataFrame:
    counts = pd.DataFrame.from_dict(attrs["counts"], orient="index").rename_axis("method")
    counts.insert(0, "runs", counts.sum(axis=1))
    counts = counts.reset_index()
    counts.attrs = attrs
    return counts


def open_executor(plan: Plan, client: object) -> AbstractContextManager[Executor]:
    if client is None:
        return nullcontext(LocalExecutor(plan.settings))
    from momentumscan.bench.execution.dask import connect  # Dask is an extra

    return connect(client, plan)


def count_table_copies(plan: Plan) -> int:
    """Return the peak number of copies of a table in memory. Joining and sorting groups each add one."""
    return 2 if len(plan.groups) == 1 else 4


def run_plan(plan: Plan, progress: Progress | None = None, executor: Executor | None = None) -> pd.DataFrame:
    """Label all runs of a plan, and return the table in memory."""
    layout, start_time, executor = Layout(plan), time.perf_counter(), executor or LocalExecutor(plan.settings)
    remedy = "reduce an axis with over, or store the rows with out"
    size = compute_table_bytes(plan, layout)
    check_available_memory(size, f"a table of {plan.row_count:,} rows", remedy, count_table_copies(plan))
    tables = {}

    def label_group(group: Group, report: Progress | None) -> None:
        def get_parameters() -> dict[str, Values]:
            with plan.settings.use_jax_config():  # a rule that fills a column may use JAX
                return layout.get_row_parameters(group, group.grid.box)

        get_results = partial(executor.label, group, group.grid.box, report)
        is_large = plan.row_count >= LARGE_ROW_COUNT  # then fill the parameter columns concurrently
        results = run_concurrently(get_results, get_parameters) if is_large else (get_results(), get_parameters())
        tables[group] = layout.make_table(group, group.grid.box, *results)

    if isinstance(executor, LocalExecutor):  # one group at a time keeps all its cores busy
        for group in plan.groups:
            label_group(group, progress)
    else:
        run_in_threads(label_group, plan.groups, executor.at_once, progress)
    table = join_group_tables(plan, [tables[group] for group in plan.groups])
    table.attrs = make_provenance(plan)
    table.attrs |= {key: "; ".join(names) for key, names in executor.devices_and_engines().items()}
    table.attrs["seconds"] = seconds_since(start_time, executor)
    if plan.settings.dtype == "float32":
        table.attrs["float32_check"] = count_float64_changes(plan)
    return table
