"""A group's objective at chosen points, with the parameters of its first run."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from momentumscan.bench.core.threads import interruptible
from momentumscan.bench.dynamics.cache import compile_for
from momentumscan.bench.dynamics.dynamics import StepInputs
from momentumscan.bench.planning.group import Group


@interruptible
def evaluate(group: Group, points: Any, *, gradient: bool = False) -> Any:
    """Each row of `points` gives the first coordinates. Any others are the minimiser's, or else the start's."""
    program = group.program

    def values(points: Any, base: Any, p: Any, data: Any) -> Any:
        oracle = program.dynamics.make_oracle(StepInputs(p, data, jnp.int32(0)), exact=True)
        function = oracle.grad if gradient else oracle.value
        return jax.lax.map(
            lambda point: function(base.ravel().at[: len(point)].set(point).reshape(base.shape)),
            points,
            batch_size=int(np.clip((1 << 20) // program.analysis.max_array_size, 1, len(points))),
        )

    with group.settings.use_jax_config():
        start, _, p = jax.tree.map(lambda column: column[0], group.get_batch(np.arange(1), 1))
        base = group.grid.get_first("minimiser") if "minimiser" in group.grid else start
        given = group.settings.cast_floats(points), group.settings.cast_floats(base), p, program.data
        return np.asarray(compile_for(values, *given)(*given), float)
