"""The parameters of one run, as fractions."""

import math
from collections.abc import Mapping
from fractions import Fraction
from typing import Any

from momentumscan.bench.core.signatures import get_arguments
from momentumscan.bench.planning.plan import Plan
from momentumscan.bench.regions.exact.rational import Surd, round_to_fraction, to_fraction


class ExactValues:
    """The parameters as fractions. Given values are converted, and derived ones are computed exactly by their rules."""

    def __init__(self, plan: Plan, axes: Mapping[str, Any]) -> None:
        if plan.runs > 1:
            raise ValueError(f"exact mode takes one method and one value of each parameter, not {plan.runs:,} tunings")
        self._grid, self._problem = plan.groups[0].grid, plan.groups[0].problem
        self.known = {name: value for name, value in axes.items() if isinstance(value, Fraction)}

    def __getitem__(self, name: str) -> Fraction:
        if name not in self.known:
            rule, approx = self._grid.rules.get(name), float(self._grid.first(name))
            if name == "minimiser":
                self.known[name] = to_fraction(self.call_rule(self._problem.minimiser))
            elif name == "previous" or rule is None:
                self.known[name] = round_to_fraction(approx)
            else:
                try:
                    self.known[name] = to_fraction(self.call_rule(rule.function))
                except (ArithmeticError, TypeError, AttributeError):
                    suggestion = Fraction(approx).limit_denominator(math.ceil(1000 / min(abs(approx) or 1, 1)))
                    raise ValueError(
                        f"exact mode needs fractions, but the rule for {name} gives none ({approx:.12g}…): "
                        f"pass a nearby fraction, such as {name}={suggestion}"
                    ) from None
        return self.known[name]

    def call_rule(self, rule: Any) -> Any:
        if not callable(rule):
            return rule
        return rule(**{name: Surd(self[name]) for name in get_arguments(rule) if name in self._grid})
