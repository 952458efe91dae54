"""`momentumscan worst_case`"""

from collections.abc import Mapping
from fractions import Fraction
from typing import Annotated, Any

import typer

from momentumscan.cli import options, output


def command(
    method: options.MethodNames,
    axes: options.Axes = None,
    rates: Annotated[bool, typer.Option("--rates", help="Bound the worst rate from both sides.")] = False,
    exact: Annotated[bool, typer.Option("--exact", help="Check one tuning's certificate in rationals.")] = False,
    out: options.TableFile = None,
    configs: options.Configs = None,
) -> None:
    """Decide each tuning for every smooth, strongly convex function. Pass kappa=, or mu= and L=."""
    kwargs = options.read_axes(axes, command, exact=exact)
    output.require_new_file(out)
    options.start_jax()
    from momentumscan.bench.regions.tuning import best_tuning
    from momentumscan.bench.regions.worst_case.table import worst_case

    table = worst_case(method.split(","), rates=rates, exact=exact, configs=configs, **kwargs)
    output.show_rules(table.attrs)
    if out or len(table) <= output.MAX_LISTED_COUNT:
        output.show_table(table, out)
    if exact:
        _show_certificate(table.attrs["certificate"])
    if len(table) > output.MAX_LISTED_COUNT:
        for name, verdicts in table.groupby("method", observed=True, sort=False)["verdict"]:
            counts = ", ".join(f"{verdict} {count:,}" for verdict, count in verdicts.value_counts(sort=False).items())
            print(f"{name}, {len(verdicts):,} tunings: {counts}")
        if rates:
            print("the best guaranteed rates:")
            output.show_table(best_tuning(table), None)
        print("--out writes every tuning's row\n" * (not out), end="")


def _show_certificate(certificate: Mapping[str, Any]) -> None:
    print("checked in rationals for", " ".join(f"{name}={text}" for name, text in certificate["fractions"].items()))
    n, d = (_format_polynomial(dict(reversed([*enumerate(map(Fraction, certificate[name]))]))) for name in "nd")
    print(f"n(z) = {n} and d(z) = {d}; S = conj(d − μn)·(Ln − d)")
    if "curvature" in certificate:
        print(f"unstable: d − λn has a root on or outside the unit circle at λ = {certificate['curvature']}")
    elif "period" in certificate:
        z = "w" if certificate["turns"] == 1 else f"w^{certificate['turns']}"
        print(f"cycles: Re S({z})(1 − w) > 0 and Re S({z})(1 − 1/w) > 0 at w = exp(2πi/{certificate['period']})")
    elif "multiplier" not in certificate:
        print("open: no certificate was found")
    for key, claim, radius in (("multiplier", "converges", 1), ("rate_multiplier", "rate", certificate.get("rate"))):
        if key in certificate:
            M = _format_polynomial({0: Fraction(1)} | {int(lag): -Fraction(h) for lag, h in certificate[key].items()})
            print(f"{claim}: on |z| = {radius}, which encloses the roots of d − μn, Re SM < 0 for M(z) = {M}")


def _format_polynomial(coefficients: Mapping[int, Fraction]) -> str:
    """Format a polynomial in z and 1/z, given its coefficients by power."""
    text = ""
    for power, coefficient in coefficients.items():
        parts = [str(abs(coefficient))] * (abs(coefficient) != 1 or not power)
        parts += [f"z^{power}".removesuffix("^1")] * bool(power)
        text += f" {'−' if coefficient < 0 else '+'} {' '.join(parts)}" * bool(coefficient)
    return text.removeprefix(" + ").strip() or "0"
