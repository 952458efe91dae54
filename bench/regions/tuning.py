"""The best tuning of a scan: the fastest that always succeeded, or the one that ended with the best value or metric."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from momentumscan.bench.core.columns import FAILURES, is_reduced, parameters_of
from momentumscan.bench.core.validation import make_unknown_error
from momentumscan.bench.planning.parameters import STEPS
from momentumscan.bench.regions.scores import (
    BestValues,
    can_be_poor,
    ended_worse,
    find_diverged_rows,
    get_given_parameters,
    get_rounding_tolerance,
    judged_by_value,
    number_groups,
    scores,
)
from momentumscan.bench.regions.seed_statistics import INTERVAL_COLUMNS, compare_with_winners
from momentumscan.bench.regions.worst_case.best import find_best_guaranteed
from momentumscan.bench.regions.worst_case.request import COLUMNS as WORST_CASE_COLUMNS
from momentumscan.bench.results.tallies import tally
from momentumscan.bench.results.theory import curvature, followers, method_record
from momentumscan.methods import theory
from momentumscan.methods.method import Theory

CAVEAT = "This holds for the scanned function, starts and tunings only: from another start the best tuning may fail."


def best_tuning(
    runs: pd.DataFrame,
    by: str | Sequence[str] | None = "kappa",
    tune: str | Sequence[str] | None = None,
    *,
    metric: str | None = None,
    maximise: bool = False,
) -> pd.DataFrame:
    """Return, for each method and value of `by`, the tuning with the fewest worst-case iterations.

    Only safe tunings take part: those whose every run converged, and not to a poor stationary point. Ties go to the
    smaller mean. If there is none and the problem states no minimiser, the lowest `value` wins. This holds for the
    scanned function and starts only, as `attrs["caveat"]` says.

    Args:
        runs: A scan, reduced or not. Or a result of `worst_case` with rates, in which the least `rate_high` wins.
        by: The columns that get a row for each value. Unless every row has a κ, the default is none.
        tune: The parameters to choose; the worst case is over all the others. By default the method's own.
        metric: A numeric column to rank by instead: its mean over seeds, and the worst of those over all else that
            is not tuned. A tuning with a run that diverged, or that lacks the metric, cannot win.
        maximise: Whether a larger `metric` is better.

    After the tuning come `iterations_max` and `iterations_mean`, missing unless it is safe; `runs`; its metric or
    `value`; `ranked_by`, which says what chose it; `tie_count`, the number of other tunings that a paired t-test over
    the seeds cannot tell from it or, without seeds, that equal it; with several seeds `ci_low`, `ci_high` and
    `seed_count`, the 95% interval of its mean score or iterations; and `on_edge`, if it has the least or the largest
    scanned value of a parameter, other than 0. All are missing if nothing could win. Then come `tunings` and
    `safe_tunings`, the numbers scanned and safe; `textbook_step`, `textbook_beta` and `textbook_rate` (on quadratics);
    and, if the scan holds the textbook tuning, its `textbook_iterations_max` and `textbook_failure_fraction`.
    """
    if is_worst_case(runs):
        return _rank_worst_case(runs, by, tune, metric or maximise)
    counts = tally(runs)
    if runs.empty:
        raise ValueError("runs is empty")
    if maximise and metric is None:
        raise ValueError("maximise needs metric=, the column to make large")
    parameters = [name for name in parameters_of(runs) if name not in ("method", metric)]
    by = None if isinstance(by, str) and by == "kappa" and (by not in runs or runs[by].isna().any()) else by
    by = [name for name in _check_names("by", by, [*parameters, "method"]) if name != "method"]
    chosen = _get_tuned_names(tune, parameters)

    records = {method: method_record(runs, method) for method in runs["method"].dropna().unique()}
    given = [name for name in get_given_parameters(runs) if name != metric]
    rows = _get_row_measures(runs, counts)
    score = metric or ("value" if judged_by_value(runs) else None)
    if can_be_poor(runs):
        best_values = BestValues([*([] if "method_records" in runs.attrs else chosen), *filter(None, [metric])])
        rows["succeeded"] *= ~best_values.add(runs).find_poor_rows(runs)
    if score:
        excluded = find_diverged_rows(runs) | (not metric and ended_worse(runs))
        rows["score"] = np.where(excluded, np.inf, scores(runs, score, maximise))
    mu, L = (np.nan if value is None else value for value in curvature(runs))
    table = pd.DataFrame({name: runs[name].array for name in ("method", *parameters)} | {"mu": mu, "L": L}, copy=False)

    parts = []
    for method in records:
        its = (table["method"] == method).to_numpy(bool, na_value=False)
        own, measured = (table, rows) if its.all() else (table[its], rows[its])  # a copy would double the memory
        names = [n for n in parameters if n in (chosen or records[method]["tunable"]) and n not in (*by, "seed")]
        shown = list(dict.fromkeys([*names, *(name for name in ("step", "beta") if name in runs and name not in by)]))
        ruled = followers(runs, method)
        keys = _get_independent(own, by, [name for name in names if name not in ruled])
        trials = [name for name in given if name not in {*ruled, "seed"}] if "seed" in own and score else None
        tunings, results, measured = _aggregate_tunings(own, measured, by, keys, shown, trials)
        winners, ranked_by = _select_winners(results, metric)
        won = results.loc[winners, ["iterations_max", "iterations_mean", "runs"]]
        if score:
            won[score] = 0 - results["score"] if maximise else results["score"]
        best = pd.concat([tunings.loc[winners, shown], won], axis=1).where(ranked_by.notna(), axis=0)
        best = pd.concat([tunings.loc[winners, ["method", *by]], best], axis=1).assign(ranked_by=ranked_by)
        by_speed = (ranked_by.notna() & results["safe"][winners]).to_numpy() & (metric is None)
        uncertainty = _compute_uncertainty(measured, results, winners, by_speed, get_rounding_tolerance(runs))
        if maximise and "ci_low" in uncertainty:
            uncertainty = uncertainty.assign(ci_low=-uncertainty["ci_high"], ci_high=-uncertainty["ci_low"])
        for name in uncertainty.columns.intersection(best.columns):
            raise ValueError(f"duplicate column name {name!r}, which best_tuning adds: rename the metric or parameter")
        best = best.join(uncertainty.set_axis(winners).where(ranked_by.notna(), axis=0))
        best["on_edge"] = _is_on_edge(tunings[keys], results["case"])[winners].where(ranked_by.notna())
        best["tunings"] = np.bincount(results["case"])
        best["safe_tunings"] = np.bincount(results["case"], results["safe"])
        parts.append(best.reset_index(drop=True).assign(**_get_textbook(records[method]["theory"], tunings, results)))
    dtypes = {"safe_tunings": "int64", "ranked_by": "string", "on_edge": "boolean"}
    dtypes |= dict.fromkeys({"iterations_max", "runs", "tie_count", "textbook_iterations_max"} - {metric}, "Int64")
    best = pd.concat(parts, ignore_index=True)
    best = best.astype(dtypes | ({"seed_count": "Int64"} if set(INTERVAL_COLUMNS) <= set(best) else {}))
    first = dict.fromkeys(["method", *by, *(name for name in parameters if name in best)])
    best = best[[*first, *(name for name in best if name not in first)]]
    best.attrs = {"problem": runs.attrs.get("problem"), "by": by, "caveat": CAVEAT}
    return best


def is_worst_case(table: object) -> bool:
    return isinstance(table, pd.DataFrame) and "verdict" in table and "rate_quadratic" in table


def _rank_worst_case(
    table: pd.DataFrame, by: str | Sequence[str] | None, tune: str | Sequence[str] | None, metric: str | bool
) -> pd.DataFrame:
    if metric:
        raise ValueError("the worst case is ranked by rate_high, so it takes neither metric nor maximise")
    known = [name for name in table if name not in WORST_CASE_COLUMNS]
    by = ["mu", "L"] if isinstance(by, str) and by == "kappa" and by not in table else by
    return find_best_guaranteed(
        table, [name for name in _check_names("by", by, known) if name != "method"], _get_tuned_names(tune, known)
    )


def _get_tuned_names(tune: str | Sequence[str] | None, known: list[str]) -> list[str]:
    chosen = _check_names("tune", tune, known)
    return [*chosen, *STEPS] if set(chosen) & set(STEPS) else chosen  # whichever was scanned, the others follow it


def _check_names(argument: str, given: str | Sequence[str] | None, known: list[str]) -> list[str]:
    names = [given] if isinstance(given, str) else [] if given is None else list(dict.fromkeys(given))
    for name in names:
        if name not in known:
            raise make_unknown_error(f"parameter in {argument}=,", name, known)
    return names


def _get_row_measures(runs: pd.DataFrame, counts: pd.DataFrame) -> pd.DataFrame:
    total = counts.sum(axis=1).to_numpy()
    worst, mean = (runs[f"iterations_{kind}" if is_reduced(runs) else "iterations"] for kind in ("max", "mean"))
    return pd.DataFrame(
        {
            "runs": total,
            "succeeded": counts["converged"].to_numpy(np.int64),
            "failed": counts[list(FAILURES)].sum(axis=1).to_numpy(),
            "iterations_max": worst.to_numpy(float, na_value=np.nan),
            "iterations_sum": mean.to_numpy(float, na_value=np.nan) * total,
            "score": np.inf,
        },
        copy=False,
    )


def _has_several_problems(runs: pd.DataFrame) -> bool:
    return "problem" in runs and bool(runs["problem"].nunique() > 1)


def _get_independent(own: pd.DataFrame, by: list[str], names: list[str]) -> list[str]:
    """Leave out the parameters that follow others. A joined table has lost its record of them, so its values tell."""
    if any(own[name].notna().all() for name in ("step_scale", "learning_rate") if name in names):
        names = [name for name in names if name != "step"]
    if _has_several_problems(own):
        for name in sorted(names, key=lambda name: name != "step"):
            others = [*by, *(other for other in names if other != name)]
            within, both = (number_groups(own, [*others, "problem", *more]).max() for more in ([], [name]))
            if within == both and number_groups(own, [*others, name]).max() > number_groups(own, others).max():
                names = [other for other in names if other != name]
    return names


def _aggregate_tunings(
    own: pd.DataFrame, rows: pd.DataFrame, by: list[str], keys: list[str], shown: list[str], trials: list[str] | None
) -> tuple[pd.DataFrame, pd.DataFrame, pd.DataFrame]:
    """Return the parameters and the results of each tuning of one method, in each case, and the annotated `rows`.

    `by` tells the cases apart, and `keys` the tunings. Rows with the same `trials` differ only in their seed. With
    seeds, `rows` gain their `tuning`, their `seed` and `is_worst_trial`, which marks those behind the tuning's score.
    """
    tuning = number_groups(own, [*by, *keys])
    first = np.empty(tuning.max() + 1, np.intp)
    first[tuning] = np.arange(len(own))
    tunings = own[list(dict.fromkeys(["method", *by, *keys, *shown, "mu", "L"]))].iloc[first].reset_index(drop=True)
    for name in set(tunings) - {"method", *by, *keys}:
        same = own[name].eq(tunings[name].array[tuning]).fillna(False)
        tunings[name] = tunings[name].where(same.groupby(tuning).all())

    sums = dict.fromkeys(("runs", "succeeded", "failed", "iterations_sum"), "sum")
    results = rows.groupby(tuning).agg(sums | {"iterations_max": "max", "score": "max"})
    if "seed" in own:
        rows = rows.assign(tuning=tuning, seed=number_groups(own, ["seed"]), is_worst_trial=False)
    if trials is not None:
        trial = number_groups(own, trials)
        means = rows["score"].groupby([tuning, trial]).transform("mean").fillna(np.inf).reset_index(drop=True)
        worst_row = means.groupby(tuning).idxmax().to_numpy()
        results["score"], rows["is_worst_trial"] = means.to_numpy()[worst_row], trial == trial[worst_row][tuning]
    results["case"], results["safe"] = number_groups(tunings, by), results["succeeded"] == results["runs"]
    if _has_several_problems(own):  # a tuning is not known to work on a problem that it was not tried on
        tried, asked = (own["problem"].groupby(each).nunique() for each in (tuning, results["case"].to_numpy()[tuning]))
        everywhere = tried == asked.to_numpy()[results["case"]]
        results["safe"], results["score"] = results["safe"] & everywhere, results["score"].where(everywhere, np.inf)
    results["iterations_max"] = results["iterations_max"].where(results["safe"])
    results["iterations_mean"] = (results["iterations_sum"] / results["runs"]).where(results["safe"])
    return tunings, results, rows


def _select_winners(results: pd.DataFrame, metric: str | None) -> tuple[np.ndarray, pd.Series]:
    """Return the best tuning of each case, and what ranked it, which is missing if none of them can win."""
    speed, score = [results["iterations_mean"], results["iterations_max"]], [results["score"]]
    order = np.lexsort([*(speed + score if metric else score + speed), results["case"]])  # NaN sorts last
    winners = order[np.unique(results["case"].to_numpy()[order], return_index=True)[1]]
    won = results.loc[winners]
    ranked_by = pd.Series(metric or "value", winners).where(won["score"] < np.inf)
    return winners, ranked_by if metric else ranked_by.mask(won["safe"], "iterations")


def _compute_uncertainty(
    rows: pd.DataFrame, results: pd.DataFrame, winners: np.ndarray, by_speed: np.ndarray, tolerance: float
) -> pd.DataFrame:
    """Return each case's `tie_count` and, with several seeds, its interval. `by_speed` has an entry for each case."""
    case = results["case"].to_numpy()
    ranked = np.where(by_speed[case], results["iterations_max"], results["score"])
    best = ranked[winners][case]
    with np.errstate(invalid="ignore"):
        is_equal = abs(ranked - best) <= np.where(by_speed[case], 0, tolerance * abs(best))
    uncertainty = pd.DataFrame({"tie_count": np.bincount(case, is_equal) - 1})
    if "seed" not in rows or not rows["seed"].any():
        return uncertainty
    tuning = rows["tuning"].to_numpy()
    uses_speed = by_speed[case[tuning]]
    rows = rows.assign(score=np.where(uses_speed, rows["iterations_sum"] / rows["runs"], rows["score"]))
    rows = rows[np.isfinite(ranked[tuning]) & (uses_speed | rows["is_worst_trial"])]
    samples = rows.groupby(["tuning", "seed"], as_index=False)["score"].mean()
    tested = compare_with_winners(samples.assign(case=case[samples["tuning"]]), winners, tolerance)
    tested = tested.reindex(uncertainty.index)
    return tested.assign(tie_count=tested["tie_count"].where(tested["seed_count"] > 1, uncertainty["tie_count"]))


def _is_on_edge(tunings: pd.DataFrame, case: pd.Series) -> pd.Series:
    """Mark the tunings that may have a better one beyond the grid. No momentum or decay lies below 0."""
    values = tunings.select_dtypes("number").astype(float)
    low, high = (values.groupby(case).transform(how) for how in ("min", "max"))
    return ((low < high) & (((values == low) & (low != 0)) | (values == high))).any(axis=1)


def _get_textbook(known: Theory, tunings: pd.DataFrame, results: pd.DataFrame) -> dict[str, pd.Series]:
    """Return the textbook tuning of each case, and how it fared if it was scanned."""
    columns = pd.DataFrame(np.nan, tunings.index, ["step", "beta", "rate", "iterations_max", "failure_fraction"])
    if known["textbook"]:
        textbook = theory.evaluate_textbook(known, tunings["mu"].to_numpy(float), tunings["L"].to_numpy(float))
        scanned = np.ones(len(tunings), bool)
        for name in known["textbook"]:
            scanned &= name in tunings and np.isclose(tunings[name].to_numpy(float), textbook[name], 1e-9, 0)
        columns = columns.assign(
            **{name: textbook.get(name, np.nan) for name in ("step", "beta", "rate")},
            iterations_max=results["iterations_max"].where(scanned),
            failure_fraction=(results["failed"] / results["runs"]).where(scanned),
        )
    return {f"textbook_{name}": values for name, values in columns.groupby(results["case"]).first().items()}
