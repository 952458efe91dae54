"""Format tables for HTML, CSV and LaTeX, escaping users' text in each."""

import re
import unicodedata
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import pandas as pd

from momentumscan.reports.formatting import format_method, format_number

Formats = Mapping[str, Callable[[Any], str]]

_SUPERSCRIPTS, _SUBSCRIPTS = "⁻⁰¹²³⁴⁵⁶⁷⁸⁹", "₋₀₁₂₃₄₅₆₇₈₉"
_GREEK = "alpha beta gamma delta epsilon zeta eta theta iota kappa lamda mu nu xi pi rho sigma tau phi chi psi omega"
_MATHS = {unicodedata.lookup(f"GREEK SMALL LETTER {name}"): "\\" + name for name in _GREEK.split()}
_CAPITALS = "Gamma Delta Theta Xi Pi Sigma Phi Psi Omega"
_MATHS |= {unicodedata.lookup(f"GREEK CAPITAL LETTER {name}"): "\\" + name for name in _CAPITALS.split()}
_MATHS |= {"Λ": r"\Lambda", "ℓ": r"\ell", "∈": r"\in", "≠": r"\ne", "∂": r"\partial"}
_MATHS |= {"λ": r"\lambda", "−": "-", "×": r"\times", "·": r"\cdot", "√": r"\surd", "∞": r"\infty", "±": r"\pm"}
_MATHS |= {"≤": r"\le", "≥": r"\ge", "≈": r"\approx", "→": r"\to", "∇": r"\nabla", "‖": r"\|", "′": "'", "ₖ": "_k"}
_LATEX = str.maketrans(
    {character: "\\" + character for character in "&%$#_{}"}
    | {character: f"${maths}$" for character, maths in _MATHS.items()}
    | {"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}", "|": r"\textbar{}"}
    | {"<": r"\textless{}", ">": r"\textgreater{}", "[": "{[}", "*": "{*}", "–": "--", "\n": " ", "\r": " "}
)


def format_rows(frame: pd.DataFrame, formats: Formats) -> list[list[str]]:
    """Return the display text of each cell, row by row."""
    columns = []
    for name, column in frame.items():
        formatter = formats.get(name, _format_method if name == "method" else format_number)
        columns.append(["–" if pd.isna(value) else formatter(value) for value in column.astype(object)])
    return [list(row) for row in zip(*columns, strict=True)]


def drop_duplicate_step(frame: pd.DataFrame) -> pd.DataFrame:
    """Blank `step` where it equals `learning_rate`, and drop the column if it always does."""
    if "step" not in frame or "learning_rate" not in frame:
        return frame
    step = frame["step"].mask(frame["step"] == frame["learning_rate"])
    return frame.assign(step=step) if step.notna().any() else frame.drop(columns="step")


def to_csv(frame: pd.DataFrame, line_terminator: str = "\r\n") -> str:
    """Keep every digit, and put an apostrophe before text that a spreadsheet would run as a formula."""

    def escape_formula(value: Any) -> Any:
        return f"'{value}" if isinstance(value, str) and re.match(r"\s*[=+\-@]|[\t\r]", value) else value

    safe = frame.copy()
    for name, column in frame.items():
        if not pd.api.types.is_numeric_dtype(column):
            safe[name] = column.astype(object).map(escape_formula)
    return str(safe.rename(columns=escape_formula).to_csv(index=False, lineterminator=line_terminator))


def to_latex(header: Sequence[str], rows: Sequence[Sequence[str]], numeric: Sequence[bool]) -> str:
    """Return a `tabular` that needs only the booktabs package."""
    # pandas's own escaping leaves <, > and mathematical signs as they are.
    table = pd.DataFrame([[*map(_escape_latex, row)] for row in rows], columns=[*map(_escape_latex, header)])
    return str(table.to_latex(index=False, column_format="".join("r" if is_numeric else "l" for is_numeric in numeric)))


def _format_method(name: object) -> str:
    return format_method(str(name))


def _escape_latex(text: str) -> str:
    def format_script(match: re.Match[str]) -> str:
        digits = unicodedata.normalize("NFKC", match[0]).replace("−", "-")
        return f"${'^' if match[0][0] in _SUPERSCRIPTS else '_'}{{{digits}}}$"

    return re.sub(f"[{_SUPERSCRIPTS}]+|[{_SUBSCRIPTS}]+", format_script, text.translate(_LATEX))
