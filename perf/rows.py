"""Every row. Each is a function of the size, and gives our call and the rival: a `Script`, a call, or None."""

from perf.features import FEATURES
from perf.scans import SCANS, make_billion
from perf.training import TRAINING

ROWS = SCANS | TRAINING | FEATURES
GPU_ROWS = ROWS | {"flagship-billion": make_billion}

# The multiple of its large job from which a row grows to ten times that, which then takes a few seconds.
GROWTH = dict.fromkeys(["flagship", "flagship-over", *TRAINING, *FEATURES], 0.5)
GROWTH |= dict.fromkeys(["svrg", "saga", "katyusha", "minibatch", "trace-metrics", "trace", "worst_case"], 0.25)
GROWTH |= dict.fromkeys(["store", "load", "best_tuning", "plot", "report"], 0.2) | {"boundary": 1 / 16}
del GROWTH["trainability"], GROWTH["trainability-batched"]  # their size is the side of a square
del GROWTH["minibatch-2000-rows"], GROWTH["minibatch-200000-rows"]  # together they show growth in the data
