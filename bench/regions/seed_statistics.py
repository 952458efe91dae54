"""The uncertainty of a winning tuning's score over seeds: its confidence interval, and the tunings that tie with it."""

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

SIGNIFICANCE_LEVEL = 0.05
INTERVAL_COLUMNS = ("ci_low", "ci_high", "seed_count")


def compare_with_winners(samples: pd.DataFrame, winners: ArrayLike, tolerance: float = 0.0) -> pd.DataFrame:
    """Return `tie_count` and the `INTERVAL_COLUMNS`, indexed by case, for the winners that are in `samples`.

    A tuning ties unless a two-sided paired t-test over the seeds that it shares with the winner rejects equal means.
    `ci_low` and `ci_high` are Student's interval. The least of several similar means is biased low, so the tail
    probability of `ci_high` is divided by `tie_count + 1` (Bonferroni). With one seed both are missing.

    Args:
        samples: The columns `case`, `tuning`, `seed` and `score`, with one row for each tuning and seed. A score is
            finite, and lower is better. No two cases share a `tuning`.
        winners: The winning `tuning` of each case.
        tolerance: The relative difference up to which two scores are equal.
    """
    is_winner = samples["tuning"].isin(np.asarray(winners))
    winning, others = samples[is_winner], samples[~is_winner]
    pairs = others.merge(winning[["case", "seed", "score"]], "left", ["case", "seed"], suffixes=("", "_winner"))
    differences = pairs["score"] - pairs["score_winner"]
    differences = differences.mask(differences.abs() <= tolerance * pairs["score_winner"].abs(), 0)
    tests = differences.groupby([pairs["case"], pairs["tuning"]]).agg(["mean", "sem", "count"])
    differs = tests["mean"].abs() > _compute_margin(tests, SIGNIFICANCE_LEVEL / 2)

    scores = winning.groupby("case")["score"].agg(["mean", "sem", "count"])
    tie_count = (~differs).groupby(level=0).sum().reindex(scores.index, fill_value=0)
    return pd.DataFrame(
        {
            "tie_count": tie_count,
            "ci_low": scores["mean"] - _compute_margin(scores, SIGNIFICANCE_LEVEL / 2),
            "ci_high": scores["mean"] + _compute_margin(scores, SIGNIFICANCE_LEVEL / 2 / (tie_count + 1)),
            "seed_count": scores["count"],
        }
    )


def _compute_margin(moments: pd.DataFrame, tail_probability: ArrayLike) -> pd.Series:
    """Return the standard error `sem` times Student's quantile, or NaN where `count` is below 2."""
    from scipy.special import stdtrit  # slow to import

    return -stdtrit(moments["count"].to_numpy(float) - 1, np.asarray(tail_probability)) * moments["sem"]
