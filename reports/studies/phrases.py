"""Format results for the studies' sentences."""

from typing import Any

import pandas as pd

from momentumscan.reports.formatting import format_count, format_number


def format_iterations(count: Any) -> str:
    return "more iterations than were run" if pd.isna(count) else format_count(int(count), "iteration")


def describe_outcome(run: Any) -> str:
    """Describe the outcome of a row of `scan` or `attractors`."""
    phrases = {"converged": "converges", "cycle": f"ends in a cycle of period {run.period}"}
    return phrases.get(run.outcome, f"is labelled {run.outcome}")


def format_true_count(mask: Any) -> str:
    """Format the number of true entries in `mask`, or "none"."""
    return f"{total:,}" if (total := int(mask.sum())) else "none"


def format_point(point: Any) -> str:
    return f"({', '.join(format_number(float(x)).replace(',', '') for x in point)})"
