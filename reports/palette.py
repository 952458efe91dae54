"""The colours of all figures and the explorer. They are distinguishable under common colour-vision deficiencies."""

# Warm colours are reserved for failures.
OUTCOME_COLOURS = {
    "converged": "#6DBDEB",
    "cycle": "#E69F00",
    "diverged": "#661149",
    "chaotic": "#CC3311",
    "undecided": "#D9D9D9",
}
FAILED = "#D55E00"  # a failure of any kind
WORSE = "#6B6B6B"  # undecided, with an objective that ended above its initial value
POOR = "#8F80C0"  # converged, but well above the lowest objective from the same start
NEAR_LOWEST = "#2A9D8F"  # undecided, but near that lowest objective
PARTLY_UNDECIDED = "#B3D4E6"  # a cell whose runs all converged or were undecided
FAILURE_GRADIENT = ("#FFEDB0", "#F3B33D", "#CC3311", "#661149")  # for failure fractions from just above 0 to 1
PERIODS = ("#E69F00", "#FFE34D", "#F7A8C4", "#8C510A", "#C2569B", "#FFF6D5", "#B59B7A")  # the last is for rarer periods

SERIES = ("#332288", "#117733", "#CC6677", "#3F9FD0", "#999933", "#AA4499", "#44AA99", "#555555")  # methods and runs
BLACK = "#1A1A1A"  # theoretical curves
HATCH = "#9C9C9C"
