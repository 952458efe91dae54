"""Turn users' arrays, DataFrames and files into a matrix of features and a target."""

import itertools
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from momentumscan.problems.data.files import is_path, report_file_errors
from momentumscan.problems.data.sheet import Sheet, format_list
from momentumscan.problems.data.tables import convert_column, convert_table, read_table

TARGET_NAMES = ("y", "target", "label", "class", "response", "outcome")


class Samples(NamedTuple):
    X: Any  # a row for each sample; an intercept is its last column
    y: Any
    penalised: Any  # 1 for each feature, and 0 for an intercept
    notes: list[str]


TargetEncoder = Callable[[Sheet, str], tuple[Any, list[str]]]  # returns the target as numbers, and notes


def load_samples(
    data: Any,
    target: Any,
    drop: Any,
    standardise: bool,
    intercept: bool,
    header: bool | None,
    sheet: str | None,
    encode_target: TargetEncoder,
) -> Samples:
    if not isinstance(header, bool | np.bool_ | None):  # to pandas, header=0 means that there is one
        raise ValueError(f"header must be true or false, not {header!r}")
    for name, flag in (("standardise", standardise), ("intercept", intercept)):
        if flag not in (True, False):
            raise ValueError(f"{name} must be true or false, not {flag!r}")
    if isinstance(data, tuple | list) and len(data) == 2 and (isinstance(data, tuple) or np.ndim(data[0]) == 2):
        if target is not None:
            raise ValueError("data is (X, y), so y is the target: omit target=")
        data, target = data
    if not is_path(data):
        if header is not None or sheet is not None:
            raise ValueError("header= and sheet= apply only if data is a file path: omit them")
        return _select_samples(convert_table(data), target, drop, standardise, intercept, encode_target)
    with report_file_errors(data) as path:
        known_names = (*TARGET_NAMES, *([target.lower()] if isinstance(target, str) else []))
        table = read_table(path, None if header is None else bool(header), known_names, sheet)
        return _select_samples(table, target, drop, standardise, intercept, encode_target)


def _choose_target(names: list[str]) -> str:
    """Return the last column for the target, unless another has a typical target's name."""
    candidates = [name for name in names if name.lower() in TARGET_NAMES]
    if candidates and candidates[-1] != names[-1]:
        raise ValueError(
            f"the target may be {candidates[-1]!r} or the last column, {names[-1]!r}: name it with target="
        )
    return names[-1] if names else ""


def _require_no_summary_values(sheet: Sheet, columns: list[Any]) -> None:
    """Raise if the last row holds the sum or the mean of each numeric column, at least two of which vary."""
    varying_count = 0
    for last, others in ((column[-1], column[:-1]) for column in columns if column.dtype == float):
        if not (np.isclose(last, others.sum(), 1e-3, 0) or np.isclose(last * len(others), others.sum(), 1e-6, 0)):
            return
        varying_count += len(others) > 2 and np.ptp(others) > 0
    if varying_count > 1:
        raise ValueError(
            f"{sheet.unit} {sheet.rows[-1]} holds the sums or means of the rows above: remove it, or if it is a "
            "sample, move it up"
        )


def _select_samples(
    sheet: Sheet, target: Any, drop: Any, standardise: bool, intercept: bool, encode_target: TargetEncoder
) -> Samples:
    def find_column(keyword: str, name: Any) -> str:
        matches = [other for other in sheet.columns if other.strip().lower() == str(name).strip().lower()]
        if str(name) in matches or len(matches) == 1:
            return str(name) if str(name) in matches else matches[0]
        raise ValueError(f"{keyword}={name!r} is not a column. The columns are {format_list(sheet.columns, 30)}")

    dropped = {find_column("drop", name) for name in ([drop] if np.isscalar(drop) else () if drop is None else drop)}
    names = [name for name in sheet.columns if name not in dropped]
    if np.ndim(target):
        if np.shape(target) not in ((len(sheet.rows),), (len(sheet.rows), 1)):
            raise ValueError(f"X has {len(sheet.rows):,} rows, but the target has shape {np.shape(target)}")
        name, source = "y", Sheet({"y": convert_column(np.asanyarray(target).reshape(-1))}, sheet.rows, sheet.unit)
    else:
        name = find_column("target", target) if target is not None else sheet.target or _choose_target(names)
        if name in dropped:
            raise ValueError(f"column {name!r} is the target, so it cannot be dropped")
        names, source = [other for other in names if other != name], sheet
    if len(sheet.columns) == 1 and not names and sheet.unit == "line":
        raise ValueError("it needs two columns or more, with commas, semicolons, tabs, bars or spaces between them")
    if not names or not len(sheet.rows):
        raise ValueError(f"the data has no {'rows' if names else 'features beside the target'}")

    for dropped_name in dropped:
        sheet.require_no_summary_label(sheet.columns.pop(dropped_name))
    sheet.detect_decimal_mark()
    X = sheet.get_numbers(names)
    if sheet.separator is not None:
        _require_no_summary_values(sheet, [*X.T, source.get_labels(name)])
    y, target_notes = encode_target(source, name)
    if max(X.max(), -X.min(), np.abs(y).max()) > 1e100:
        raise ValueError("the data holds numbers beyond 1e100, whose products would overflow: rescale it")
    if standardise:
        deviations = X.std(axis=0)
        if constant_names := list(itertools.compress(names, deviations <= 1e-14 * np.abs(X).max(axis=0))):
            raise ValueError(
                f"a constant column cannot be standardised: omit {format_list(map(repr, constant_names))} with drop=, "
                "and for an intercept pass intercept=true"
            )
        X = (X - X.mean(axis=0)) / deviations
    if not X.any() and not intercept:
        raise ValueError("every feature is 0 in every row")
    features = f"{len(names):,}{' standardised' * standardise} feature{'s' * (len(names) != 1)}"
    summary = f"{len(X):,} rows, {features}{' and an intercept' * intercept}; the target is {name!r}"
    penalised = np.r_[np.ones(len(names)), np.zeros(int(intercept))]
    X = np.c_[X, np.ones(len(X))] if intercept else X
    return Samples(np.ascontiguousarray(X), y, penalised, [*sheet.notes, summary, *target_notes])
