"""Read dense ARFF files. SciPy's reader rejects valid quoting, and ignores surplus cells."""

import itertools
import re
import shlex

import numpy as np

from momentumscan.problems.data.sheet import Sheet, require_distinct, require_size


def is_arff(text: str) -> bool:
    return bool(re.match(r"(?:\s*+%.*+)*+\s*+@relation\s", text, re.IGNORECASE))


def read_arff(text: str) -> Sheet:
    names, rows, is_data = [], {}, False
    for number, line in enumerate(map(str.strip, text.split("\n")), 1):
        if not is_data:
            is_data = line.lower().startswith("@data")
            if line.lower().startswith("@attribute"):
                names += _split_line(number, line, " \t{", max_count=2)[1:]
        elif line.startswith("{"):
            raise ValueError(f"line {number} is sparse ARFF, which is not supported: save it dense, or as LIBSVM")
        elif line and not line.startswith("%"):
            rows[number] = cells = _split_line(number, line, ",\t")
            if len(cells) != len(names):
                raise ValueError(f"line {number} has {len(cells)} cells, but there are {len(names)} attributes")
    if not rows:
        raise ValueError("it starts as ARFF does, but has no rows after a line @data")
    require_distinct(names)
    require_size(len(rows), len(names))
    return Sheet(dict(zip(names, np.array([*rows.values()], object).T, strict=True)), list(rows), "line")


def _split_line(number: int, line: str, separators: str, max_count: int | None = None) -> list[str]:
    if max_count is None and not re.search(r"['\"%\t]", line):  # shlex is slow
        return list(map(str.strip, line.split(",")))
    lexer = shlex.shlex(line, posix=True)
    lexer.whitespace, lexer.whitespace_split, lexer.commenters, lexer.escapedquotes = separators, True, "%", "'\""
    try:
        return list(map(str.strip, itertools.islice(lexer, max_count)))
    except ValueError as error:
        raise ValueError(f"line {number} has an unmatched quotation mark or backslash ({error})") from None
