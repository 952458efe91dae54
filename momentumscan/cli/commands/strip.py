"""`momentumscan strip`"""

import math
from collections.abc import Iterable, Mapping
from fractions import Fraction
from typing import Annotated, Any

import typer

from momentumscan.bench.core import defaults
from momentumscan.cli import options, output


def command(
    problem: options.ProblemName,
    method: options.MethodNames,
    axes: options.Axes = None,
    exact: Annotated[bool, typer.Option("--exact", help="Prove the intervals in rational arithmetic.")] = False,
    every: Annotated[bool, typer.Option("--every", help="List the converged and undecided intervals too.")] = False,
    resolution: Annotated[int, typer.Option(help="The number of starts in the dense scan.")] = 100_001,
    edge_error: Annotated[
        float | None, typer.Option(help="The width to narrow each edge to. By default 1e-12 of the range.")
    ] = None,
    budget: Annotated[int, typer.Option(help="The work that --exact may do, in steps of one interval.")] = 200_000,
    out: options.TableFile = None,
    tol: options.Tol = defaults.TOL,
    max_iter: options.MaxIter = defaults.MAX_ITER,
    device: options.Device = defaults.DEVICE,
) -> None:
    """Find the intervals of starts that fail, in one dimension. start=low:high sets the range, by default -5:5."""
    arguments = axes or []
    kwargs = options.read_axes([text for text in arguments if not text.startswith("start=")], command, exact=exact)
    start = _parse_start_range([text.removeprefix("start=") for text in arguments if text.startswith("start=")], exact)
    output.require_new_file(out)
    options.start_jax()
    from momentumscan.bench.regions.strip import failure_strip

    kwargs |= {"exact": exact, "every": every, "resolution": resolution, "edge_error": edge_error, "budget": budget}
    table = failure_strip(problem, method.split(","), start=start, tol=tol, max_iter=max_iter, device=device, **kwargs)
    output.show_rules(table.attrs)
    if out or len(table):
        output.show_table(table, out)
    else:
        print("no interval is proved to fail" if exact else "no failing start was found")
    (_show_proof if exact else _show_lengths)(table.attrs)


def _parse_start_range(texts: list[str], exact: bool) -> tuple[Any, ...]:
    if len(texts) > 1:
        raise ValueError(f"start is given twice ({' and '.join(texts)}): pass one range")
    if not texts:
        return -5, 5
    parts = texts[0].split(":")
    ends = [options.read_axes([f"start={part}"], command, exact=exact)["start"] for part in parts if part]
    if len(parts) != 2 or [type(end) in (int, float, Fraction) for end in ends] != [True, True]:
        raise ValueError(f"start={texts[0]} is not a range low:high, such as start=-5:5; --resolution sets the count")
    return tuple(ends)


def _show_lengths(attrs: Mapping[str, Any]) -> None:
    from momentumscan.bench.regions.strip import LENGTHS

    (low, high), sets = attrs["start"], attrs["sets"]
    varying = [name for each in sets for name in each if each[name] != sets[0].get(name) or name not in sets[-1]]
    for each in sets[: output.MAX_LISTED_COUNT]:
        names = [name for name in each if name in varying and name not in LENGTHS]
        label = "".join(f"{name}={each[name]:{'.6g' if isinstance(each[name], float) else ''}} " for name in names)
        failing, undecided = each["failing_length"], each["undecided_length"]
        share = f"{failing / (high - low):.2%} of [{low:g}, {high:g}]"
        print(f"{label}failing length {failing:.10g} ({share}); undecided length {undecided:.3g}")
    if (more := len(sets) - output.MAX_LISTED_COUNT) > 0:
        print(f"and {more:,} more parameter sets, with undecided length {attrs['undecided_length']:.3g} in all")
    edges = f"edges are within {attrs['edge_error']:.1e}; " if attrs["edge_error"] else ""
    print(f"{edges}an interval narrower than {attrs['could_miss']:.3g} could have been missed")


def _show_proof(attrs: Mapping[str, Any]) -> None:
    print("proved for", " ".join(f"{name}={text}" for name, text in attrs["fractions"].items()))
    for cycle in attrs["cycles"]:
        points, multipliers = _format_fractions(cycle["points"]), " and ".join(cycle["multipliers"])
        print(f"cycle of period {cycle['period']}: {points}, with multipliers {multipliers}")
    print("failing length between {} and {}".format(*attrs["failing_bounds"]))
    print("proved to converge: {converged_length}; unresolved: {undecided_length:.3g}".format(**attrs))


def _format_fractions(texts: Iterable[str]) -> str:
    points = list(map(Fraction, texts))
    common = math.lcm(*(point.denominator for point in points))
    return f"({', '.join(str(point * common) for point in points)})/{common}".removesuffix("/1")
