"""The rules that label one run, and the loop that applies them.

A label is true of the run through `max_iter`. A run stops earlier only on evidence that the remaining steps cannot
change the label.
"""

from momentumscan.bench.core.columns import FAILURES, OUTCOMES, Outcome

__all__ = ["FAILURES", "OUTCOMES", "Outcome"]
