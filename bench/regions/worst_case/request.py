"""Plan the tunings of a `worst_case` call, as the runs of a scan on a placeholder problem that is never run."""

import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

import jax.numpy as jnp
import numpy as np
import pandas as pd

from momentumscan.bench.core.columns import point_of
from momentumscan.bench.core.settings import Settings
from momentumscan.bench.core.validation import check_limit
from momentumscan.bench.dynamics.dynamics import NOISE
from momentumscan.bench.dynamics.linear import NotLinear
from momentumscan.bench.planning.configs import Source, read_configs
from momentumscan.bench.planning.group import Group
from momentumscan.bench.planning.linear import linear_method, varying
from momentumscan.bench.planning.plan import Plan, make_plan
from momentumscan.bench.planning.resolve import MethodLike
from momentumscan.bench.regions.worst_case.polynomials import Array
from momentumscan.problems import Problem

COLUMNS = ("verdict", "period", "rate_quadratic", "rate_low", "rate_high")

_MU_L_PROBLEM = Problem(lambda x: jnp.sum(x**2) / 2, name="the worst case", defaults={}, dim=2, start=(1.0, 1.0))
_KAPPA_PROBLEM = replace(
    _MU_L_PROBLEM, defaults={"kappa": None}, limits={"kappa": "[1, inf)"}, mu=1.0, L=lambda kappa: kappa
)


def plan_tunings(method: MethodLike, axes: Mapping[str, Any], configs: Source | None = None) -> Plan:
    for name in axes:
        if point_of(name) or name in NOISE:
            raise ValueError(f"the worst case covers all starts with exact gradients, so it takes no {name}: remove it")
    headers: set[str] = set()
    if configs is not None:
        table = read_configs(configs) if isinstance(configs, str | os.PathLike) else pd.DataFrame(configs)
        configs = table.drop(columns=[name for name in table if name in COLUMNS or point_of(name)])
        headers = {str(name).strip().lower() for name in table}
    given = {name for name in ("kappa", "mu", "L") if name in axes or name.lower() in headers}
    if not ({"mu", "L"}.isdisjoint(axes) if "kappa" in given else {"mu", "L"} <= given):
        raise ValueError(f"specify the class with kappa= (μ = 1, L = κ) or with mu= and L=, not {sorted(given)}")
    problem = _KAPPA_PROBLEM if "kappa" in given else _MU_L_PROBLEM
    plan = make_plan(problem, method, axes, Settings(device="cpu"), configs=configs)
    for group in plan.groups:
        for name in {*COLUMNS, *NOISE}.intersection(group.columns):
            raise ValueError(f"the worst case takes no parameter named {name}: rename the method's parameter")
        with explain_not_linear(group):
            linear_method(group)
    return plan


def get_tuning_values(group: Group, rows: Array) -> dict[str, Array]:
    """Return `mu`, `L` and the non-static parameters of the tunings with the flat indices `rows`."""
    where, names = group.grid.locate(rows), dict.fromkeys(["mu", "L", *varying(group)])
    with group.settings.context():  # a rule may use JAX
        values = {name: np.broadcast_to(group.grid.take(name, where), len(rows)).astype(float) for name in names}
    check_limit("mu", values["mu"], "(0, inf)")
    if (invalid := values["mu"] > values["L"]).any():
        raise ValueError(f"mu must be at most L, not {values['mu'][invalid][0]:g} with L = {values['L'][invalid][0]:g}")
    return values


@contextmanager
def explain_not_linear(group: Group) -> Iterator[None]:
    """Convert `NotLinear` into a `ValueError` that names the method and the requirement."""
    try:
        yield
    except NotLinear as reason:
        raise ValueError(
            f"the worst case of {group.method.name} cannot be decided, since {reason}. "
            "Pass a linear method with constant parameters and one gradient a step"
        ) from None
