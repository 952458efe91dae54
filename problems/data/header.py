"""Distinguish a header from a first row of data."""

import itertools
import math
from collections import Counter
from collections.abc import Callable, Collection, Sequence

from momentumscan.problems.data.sheet import NUMBER, is_text, parse_number

_COMPARED_ROW_COUNT = 100


def is_header(cells: Sequence[str], below: Sequence[Sequence[str]], known_names: Collection[str]) -> bool | str:
    """Return whether these cells name the columns of the rows below them, or the reason why that is ambiguous."""
    numbers = {index: cell for index, cell in enumerate(cells) if NUMBER.fullmatch(cell)}
    if not numbers:
        return any(map(is_text, cells))
    # Text that does not recur in its column is a name, a typo or a row label.
    texts = {index: cell for index, cell in enumerate(cells) if is_text(cell)}
    texts = {index: cell for index, cell in texts.items() if all(row[index] != cell for row in below)}
    below = below[:_COMPARED_ROW_COUNT]
    above_numbers = [index for index in texts if below and not any(is_text(row[index]) for row in below)]
    for index, cell in texts.items():
        if cell.lower() in known_names and (len(cell) > 1 or index in above_numbers):  # above text, y may mean yes
            return True
    if len(cells) >= 3 and [*numbers.values()] == [*map(str, range(len(numbers)))]:
        # pandas writes such names, after a blank one for its index, and users add a name for the target.
        if len(numbers) >= len(cells) - 2 and (not cells[0] or len(cells) - 1 in above_numbers):
            return True
        if len(numbers) >= 3:
            return "it counts from 0"
    for index in above_numbers:
        return f"column {index + 1} holds {cells[index]!r} above numbers"
    rows = [[row[index] for index in numbers] for row in [cells, *below]]
    first, *others = [list(map(parse_number, row)) for row in rows if all(map(NUMBER.fullmatch, row))]
    if reason := _explain_numeric_header(first, others):
        return reason
    for index, cell in texts.items():
        counts = Counter(row[index] for row in below)
        if min(counts.values(), default=0) > 1:
            return f"{cell!r} is none of the classes below it"
    return False


def _explain_numeric_header(numbers: list[float], rows: list[list[float]]) -> str:
    """Return why `numbers` may be column names, such as years or wavelengths, or "" if they resemble `rows`."""
    if not rows or len(numbers) < 2:
        return ""
    for pattern, reason in _PATTERNS:
        if pattern(numbers) and 2 * sum(map(pattern, rows)) <= len(rows):
            return reason
    outlier_count = sum(map(_is_outlier, numbers, zip(*rows, strict=True)))
    if len(set(numbers)) == len(numbers) and len(rows) > 1 and outlier_count >= max(2, len(numbers) - 1):
        return "its numbers are unlike those below them"
    return ""


def _is_outlier(number: float, column: Sequence[float]) -> bool:
    low, high = min(column), max(column)
    is_far = not low - 2 * (high - low) <= number <= high + 2 * (high - low)
    return is_far or (number.is_integer() and len(column) > 4 and not any(other.is_integer() for other in column))


def _are_years(numbers: list[float]) -> bool:
    return len(set(numbers)) == len(numbers) and all(
        number.is_integer() and 1800 <= number <= 2100 for number in numbers
    )


def _are_evenly_spaced(numbers: list[float]) -> bool:
    gaps = [second - first for first, second in itertools.pairwise(numbers)]
    return len(gaps) > 1 and gaps[0] != 0 and all(math.isclose(gap, gaps[0], rel_tol=1e-6) for gap in gaps)


_PATTERNS: tuple[tuple[Callable[[list[float]], bool], str], ...] = (
    (_are_years, "its numbers look like years"),
    (_are_evenly_spaced, "its numbers are evenly spaced"),
)
