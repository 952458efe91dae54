"""The triple momentum method of Van Scoy, Freeman and Lynch (2018), with ρ = 1 − 1/√κ.

It steps as the three-parameter family does, and reports xₖ + δvₖ, where δ is `extrapolation`.
"""

from momentumscan.methods.formula import Formula
from momentumscan.methods.method import Guarantee, Point
from momentumscan.methods.momentum import make_family_method


def _get_rho(mu: Point, L: Point) -> Point:
    return 1 - (mu / L) ** 0.5


def get_standard_step(mu: Point, L: Point) -> Point:
    """(1+ρ)/L with ρ = 1 − 1/√κ"""
    return (1 + _get_rho(mu, L)) / L


def get_standard_beta(mu: Point, L: Point) -> Point:
    """ρ²/(2−ρ)"""
    return _get_rho(mu, L) ** 2 / (2 - _get_rho(mu, L))


def get_standard_lookahead(beta: Point, mu: Point, L: Point) -> Point:
    """β/(1+ρ)"""
    return beta / (1 + _get_rho(mu, L))


def get_extrapolation(mu: Point, L: Point) -> Point:
    """ρ²/(1−ρ²)"""
    return _get_rho(mu, L) ** 2 / (1 - _get_rho(mu, L) ** 2)


def is_standard(step: Point, beta: Point, lookahead: Point, mu: Point, L: Point) -> Point:
    tuned = (step == get_standard_step(mu, L)) & (beta == get_standard_beta(mu, L))
    return (mu > 0) & tuned & (lookahead == get_standard_lookahead(beta, mu, L))


_STANDARD: dict[str, Formula] = {
    "step": get_standard_step,
    "beta": get_standard_beta,
    "lookahead": get_standard_lookahead,
    "extrapolation": get_extrapolation,
}
triple_momentum = make_family_method(
    _STANDARD,
    gamma="lookahead",
    name="triple_momentum",
    summary="Triple momentum, with a guarantee on every smooth, strongly convex function.",
    iterate=lambda state, p: state.x + p.extrapolation * state.v,
    textbook=_STANDARD,
    guarantees=[Guarantee("textbook tuning", "strongly convex", is_standard)],
)
