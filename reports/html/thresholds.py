"""Describe the thresholds of the outcome rules."""

from collections.abc import Mapping

from momentumscan.reports.formatting import format_identifier, format_number

# A sentence, and for each placeholder its key in `attrs["thresholds"]`: the current one, and that of release 0.3.
_RULES = (
    ("A run that comes within tol at step k must stay there for {} + k/4 more steps.", "min_confirmation_steps stay"),
    (
        "A run may stop early only once its error is below {} of its first error, and of 1.",
        "early_stop_error_ratio near",
    ),
    ("A method's state may decay {} times more slowly than the error.", "hidden_state_lag_factor settle"),
    (
        "To test that its limit attracts, a run is perturbed by {} times its recent displacement, and must return to "
        "within {} times that displacement.",
        "perturbation_factor kick",
        "recovery_factor back",
    ),
    ("Rounding may keep a coordinate {} units in the last place from its limit.", "rounding_ulps floor"),
    (
        "Only {} units are allowed unless the error fell to {} of its first value.",
        "min_rounding_ulps bare_floor",
        "progress_ratio progress",
    ),
    ("A run can be labelled diverged once its norm and its error have grown {} times.", "divergence_factor far"),
    (
        "Growth is sustained if the largest error rises {} times from one block of steps to the next.",
        "growth_factor growth",
    ),
    ("A cycle returns to within {} of its amplitude.", "cycle_tolerance return"),
    ("Its period is at most {}.", "max_period longest_period"),
    (
        "A chaotic run stretches a small perturbation by exp({}), while its largest error changes under {} times.",
        "chaos_log_growth stretch",
        "plateau_factor level",
    ),
    (
        "No cycle or chaos is sought if the largest error fell below {} of its previous value in each of the last {} "
        "blocks of steps.",
        "decrease_ratio fall",
        "decreasing_block_count falls",
    ),
    ("A run ends worse if its objective exceeds the first by over {} of its magnitude.", "worse_margin worse"),
)


def describe_thresholds(thresholds: Mapping[str, float]) -> str:
    """Return a sentence for each rule that a result records. A key that no sentence uses is listed by its name."""
    remaining, sentences = dict(thresholds), []
    for sentence, *aliases in _RULES:
        keys = [key for names in aliases for key in names.split() if key in remaining]
        if len(keys) == len(aliases):
            sentences.append(sentence.format(*(format_number(remaining.pop(key)) for key in keys)))
    sentences += [f"{format_identifier(key)} = {format_number(value)}." for key, value in remaining.items()]
    return " ".join(sentences)
