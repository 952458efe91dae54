"""The constants of the outcome rules. docs/outcomes.md explains them, and every result records them."""

# A run that comes within tolerance at step k must stay there for MIN_CONFIRMATION_STEPS + k/4 more steps.
MIN_CONFIRMATION_STEPS = 8
# A run may stop early only if its error is below this fraction of min(1, its initial error).
EARLY_STOP_ERROR_RATIO = 1e-5
# Hidden state may decay this many times more slowly than the error.
HIDDEN_STATE_LAG_FACTOR = 30.0
# A run is perturbed by PERTURBATION_FACTOR times its displacement over the last block, and must return to within
# RECOVERY_FACTOR times that displacement.
PERTURBATION_FACTOR, RECOVERY_FACTOR = 1e4, 4.0
# Rounding can keep a coordinate ROUNDING_ULPS units in the last place from its limit. Only MIN_ROUNDING_ULPS are
# allowed unless the error has fallen to PROGRESS_RATIO of its initial value.
ROUNDING_ULPS, MIN_ROUNDING_ULPS, PROGRESS_RATIO = 1024, 16, 0.01
# A run is far out once its norm and its error exceed this multiple of their initial values.
DIVERGENCE_FACTOR = 1e12
# Growth is sustained if the maximum error rises by this factor from block to block.
GROWTH_FACTOR = 4.0
# A cycle returns to within this fraction of its amplitude, after at most MAX_PERIOD steps.
CYCLE_TOLERANCE, MAX_PERIOD = 1e-12, 64
# A chaotic run stretches a tangent by exp(CHAOS_LOG_GROWTH), while its maximum error changes by under PLATEAU_FACTOR.
CHAOS_LOG_GROWTH, PLATEAU_FACTOR = 20.0, 10.0
# A run is not searched if its maximum error fell below DECREASE_RATIO of the last in each of so many blocks.
DECREASE_RATIO, DECREASING_BLOCK_COUNT = 0.99, 4
# A run is `worse` if its objective exceeds the initial one by this fraction of its magnitude.
WORSE_MARGIN = 1e-3

RECORD = {name.lower(): number for name, number in globals().items() if name.isupper()}
