"""Run a plan into an output directory, one part at a time, skipping the parts that are already stored."""

import time
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from momentumscan.bench.check.precision import count_float64_changes
from momentumscan.bench.core.attrs import Attrs
from momentumscan.bench.core.columns import OUTCOMES, Results
from momentumscan.bench.core.grid import Box, get_box_size, split_box
from momentumscan.bench.core.threads import Progress, run_in_threads
from momentumscan.bench.execution.executor import Executor, seconds_since
from momentumscan.bench.planning.group import Group
from momentumscan.bench.planning.plan import Plan
from momentumscan.bench.results.counts import count_outcomes_by_method
from momentumscan.bench.results.provenance import make_provenance
from momentumscan.bench.results.table import Layout
from momentumscan.bench.store.assembly import TableBuilder
from momentumscan.bench.store.blas import describe_blas
from momentumscan.bench.store.identity import compute_identity
from momentumscan.bench.store.manifest import FORMAT, VERSION, Location, parse_directory_path
from momentumscan.bench.store.output_directory import OutputDirectory, lock_output_directory
from momentumscan.bench.store.parquet import dtypes_to_json
from momentumscan.bench.store.parts import (
    Part,
    PartitionLimits,
    choose_partition_limits,
    get_column_dtypes,
    iterate_parts,
)


def create_manifest(plan: Plan, layout: Layout) -> dict[str, Any]:
    limits, attrs = choose_partition_limits(plan, layout), make_provenance(plan)
    with plan.settings.use_jax_config():
        identity = compute_identity(plan, attrs)
    return {
        "format": FORMAT,
        "version": VERSION,
        "rows": plan.row_count,
        "dtypes": dtypes_to_json(get_column_dtypes(plan, layout)),
        "attrs": attrs,
        "identity": identity,
        "blas": describe_blas(),
        "cut": limits._asdict(),
        "parts": None,
    }


@contextmanager
def open_writer(plan: Plan, out: Location) -> Iterator["ScanWriter"]:
    layout = Layout(plan)
    with lock_output_directory(parse_directory_path(out), create_manifest(plan, layout)) as directory:
        yield ScanWriter(plan, layout, directory)


class ScanWriter:
    def __init__(self, plan: Plan, layout: Layout, directory: OutputDirectory) -> None:
        self._plan, self._layout, self.directory = plan, layout, directory
        self._limits = PartitionLimits(**directory.manifest["cut"])
        self.resumed_run_count: int = sum(sum(part["counts"].values()) for part in directory.stored_parts.values())

    def complete(
        self, executor: Executor, progress: Progress | None = None, builder: TableBuilder | None = None
    ) -> Attrs:
        """Compute and store the missing parts, insert them into `builder`, and return the result's `attrs`."""
        directory, start_time = self.directory, time.perf_counter()

        def store_part(part: Part, report: Progress) -> None:
            results = [self._label_box(executor, group, box, report) for group, box in part.pieces]
            with self._plan.settings.use_jax_config():  # a rule that fills a column may use JAX
                table = part.build_table(self._plan, self._layout, results)
            counts = count_outcomes_by_method(table).iloc[0]
            metadata = {"method": counts.name, "counts": counts.to_dict(), **executor.devices_and_engines()}
            directory.write_part(part.part_index, table, metadata)
            if builder:
                builder.insert_part(part.first_row, table)

        if directory.is_finished:  # these descriptions can change while the rows do not
            current = make_provenance(self._plan)
            directory.update_attrs(notes=current["notes"], rules=current["rules"])
        else:
            directory.begin()
            parts = iterate_parts(self._plan, self._limits)
            missing = (part for part in parts if part.part_index not in directory.stored_parts)
            run_in_threads(store_part, missing, executor.at_once, progress)
            directory.finish(self._create_attrs(seconds_since(start_time, executor)))
        attrs: Attrs = directory.manifest["attrs"]
        return attrs.copy()

    def _label_box(self, executor: Executor, group: Group, box: Box, report: Progress) -> Results:
        if not group.schema.reduced or get_box_size(box[group.row_axis_count :]) <= self._limits.runs:
            return executor.label(group, box, report)
        # A single cell is more work than a killed job should lose, so its counts are written in slices.
        cell_count = get_box_size(box[: group.row_axis_count])
        total = group.schema.allocate_results(cell_count)
        for reduced_box in split_box(box[group.row_axis_count :], self._limits.runs):
            runs = (*box[: group.row_axis_count], *reduced_box)
            key = "-".join(map(str, (self._plan.groups.index(group), *(indices.start for indices in runs))))
            if (counts := self.directory.read_slice(key)) is None:
                self.directory.write_slice(key, counts := executor.label(group, runs, report))
            else:
                report(get_box_size(runs))
            group.schema.merge_results(total, slice(cell_count), counts)
        return total

    def _create_attrs(self, seconds: dict[str, float]) -> Attrs:
        stored_parts = [part for _, part in sorted(self.directory.stored_parts.items())]
        counts: dict[str, Counter[str]] = {}
        for part in stored_parts:
            counts.setdefault(part["method"], Counter()).update(part["counts"])
        attrs = make_provenance(self._plan) | {"seconds": seconds, "resumed": self.resumed_run_count}
        attrs["counts"] = {method: {name: counter[name] for name in OUTCOMES} for method, counter in counts.items()}
        for key in ("device", "engine"):
            attrs[key] = "; ".join(dict.fromkeys(name for part in stored_parts for name in part[key]))
        if self._plan.settings.dtype == "float32":
            attrs["float32_check"] = count_float64_changes(self._plan)
        return attrs
