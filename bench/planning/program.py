"""What an engine is asked to compile."""

from collections.abc import Hashable
from dataclasses import dataclass, replace

import jax
import numpy as np
from jax import Array

from momentumscan.bench.dynamics.analysis import StepAnalysis, analyze_step
from momentumscan.bench.dynamics.dynamics import Data, Dynamics, RunParameters
from momentumscan.bench.dynamics.numerics import get_max_epsilon
from momentumscan.bench.outcomes.schedule import MEASUREMENTS_PER_DOUBLING, make_block_table
from momentumscan.bench.outcomes.state import SharedInputs


@dataclass(frozen=True, eq=False)
class Program:
    """A method on a problem, for any values of its parameters."""

    dynamics: Dynamics
    parameter_types: RunParameters  # of those that are not compiled in
    data: Data
    dtype: str
    analysis: StepAnalysis

    @classmethod
    def trace(cls, dynamics: Dynamics, parameter_types: RunParameters, data: Data, dtype: str) -> "Program":
        analysis = analyze_step(dynamics, parameter_types, data, dtype)
        arrays = jax.tree.leaves((dynamics.problem.data, dynamics.problem.minimiser))  # before they are cast to `dtype`
        array_epsilon = get_max_epsilon(array.dtype for array in arrays if hasattr(array, "dtype"))
        dynamics = dynamics.with_analysis(
            dependencies=analysis.dependencies,
            gradients_per_step=analysis.gradients_per_step,
            constant_epsilon=max(analysis.constant_epsilon, array_epsilon),
        )
        return cls(dynamics, parameter_types, data, dtype, analysis)

    @property
    def key(self) -> Hashable:
        """The cache key of its compiled code."""
        dynamics = self.dynamics
        rules = dynamics.is_robust, dynamics.constant_epsilon, dynamics.growth_proves_divergence
        return (
            self.analysis.key,
            dynamics.every,
            dynamics.is_screening,
            rules,
            bool(dynamics.problem.sharpness),
            *self.used_types,
        )

    @property
    def used_types(self) -> RunParameters:
        """The types of the parameters that an engine must be given."""
        return {name: each for name, each in self.parameter_types.items() if name in self.analysis.used_parameters}

    @property
    def operation_count(self) -> int:
        """Roughly, the arithmetic operations in a step, with its share of the measurements."""
        every = self.dynamics.every or MEASUREMENTS_PER_DOUBLING
        return self.analysis.step_cost.operation_count + self.analysis.measurement_cost.operation_count // every

    @property
    def state_size(self) -> int:
        """The number of values that a run keeps between steps."""
        return sum(leaf.size for leaf in jax.tree.leaves((self.analysis.state_types, self.used_types)))

    def make_robust(self) -> "Program":
        """Return the slower variant that `Dynamics.is_robust` describes."""
        return Program.trace(replace(self.dynamics, is_robust=True), self.parameter_types, self.data, self.dtype)

    def get_parameters(self, inputs: dict[str, Array]) -> RunParameters:
        """Return the parameters among a run's inputs. Unused ones are zeros, so that earlier traces match."""
        types = self.parameter_types.items()
        return {name: inputs[name] if name in inputs else np.zeros(each.shape, each.dtype) for name, each in types}

    def get_shared_inputs(self, tol: float, max_iter: int) -> SharedInputs:
        dynamics, period = self.dynamics, self.dynamics.dependencies.schedule_period
        block_table = make_block_table(max_iter, period, dynamics.every, dynamics.measures.must_stay)
        return SharedInputs(self.data, np.asarray(tol, self.dtype), np.asarray(max_iter, np.int32), block_table)
