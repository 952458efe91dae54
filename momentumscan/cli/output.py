"""What commands print and write. User text is never interpreted as markup."""

import sys
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from momentumscan.bench.core.atomic_write import write_atomically
from momentumscan.reports.formatting import describe_crosscheck

DISAGREEMENT_STATUS = 1
MAX_LISTED_COUNT = 40  # parameter sets that are printed; the rest are only counted


def require_new_file(path: Path | None, suffixes: tuple[str, ...] = (".csv", ".parquet")) -> None:
    """Validate an output path before any work is done."""
    if path is None:
        return
    if path.suffix.lower() not in suffixes:
        raise ValueError(f"--out must end in {' or '.join(suffixes)}, not {str(path)!r}")
    if path.exists():
        raise ValueError(f"{path} exists already: choose another name for --out")
    if not path.parent.is_dir():
        raise ValueError(f"there is no directory {path.parent} for --out {path}: create it")


def show_table(table: Any, path: Path | None) -> None:
    """Write the table if there is a `path`. Otherwise print it, with the constant parameters on a line above."""
    if path:
        from momentumscan.reports.html.tables import to_csv  # pandas is slow to import

        is_csv = path.suffix.lower() == ".csv"
        data = to_csv(table, line_terminator="\n").encode() if is_csv else table.to_parquet(index=False)
        write_atomically(path, data, overwrite=False)
        print(f"wrote {len(table):,} rows to {path}")
        return
    first_result_index = next(
        (index for index, name in enumerate(table) if name in ("iteration", "deviation", "low", "verdict")), 0
    )
    constant_names = [name for name in table.columns[:first_result_index] if table[name].nunique(dropna=False) == 1]
    if constant_names:
        print(" ".join(f"{name}={format_value(table[name].iloc[0])}" for name in constant_names if name != "run"))
    varying = table.drop(columns=constant_names)
    print(varying.to_string(index=False, max_rows=200, min_rows=40, float_format=format_value))
    if len(varying) > 200:
        print(f"{len(varying):,} rows in all: --out writes every one")


def show_rules(attrs: Mapping[str, Any]) -> None:
    for note in attrs["notes"]:
        print(note)
    constants = {symbol: attrs[name] for symbol, name in (("μ", "mu"), ("L", "L"), ("f*", "minimum"))}
    if descriptions := [f"{symbol} = {value:.12g}" for symbol, value in constants.items() if value is not None]:
        print(f"{attrs['problem']}: {', '.join(descriptions)}")
    for method, rules in attrs["rules"].items():
        print(f"{method}: " + ", ".join(f"{name} = {text}" for name, text in rules.items()))


def show_check(table: Any) -> bool:
    """Print the verdict of a cross-check, and return whether all its runs agree."""
    from momentumscan.bench.check.crosscheck import summarise_crosscheck

    summary = summarise_crosscheck(table)
    for reason in summary["unchecked"]:
        print(f"not cross-checked: {reason}")
    if summary["checked"]:
        print(f"cross-check: {describe_crosscheck(summary)}")
    if summary["disagreements"]:
        print("THESE RUNS DISAGREE WITH OPTAX:", file=sys.stderr)
        print(table[~table["agrees"]].head(10).to_string(index=False), file=sys.stderr)
    return not summary["disagreements"]


def format_value(value: object) -> str:
    return f"{value:.10g}" if isinstance(value, float) else str(value)
