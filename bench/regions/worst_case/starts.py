"""Find a start and a previous point from which a method's own `init` converges to a cycle."""

from collections.abc import Mapping

import numpy as np

from momentumscan.bench.dynamics.linear import LinearMethod
from momentumscan.bench.regions.worst_case.functions import CyclingFunction
from momentumscan.bench.regions.worst_case.polynomials import Array
from momentumscan.bench.regions.worst_case.transfer import evaluate_matrices, evaluate_row

ELITE_COUNT, SAMPLE_COUNT = 32, 512  # per round: the best starts that are kept, and the random ones added
ROUND_STEPS = (64, 64, 64, 96, 128, 128, 192, 256, 256, 512, 1024, 2048)  # the run length in each round


def find_start(method: LinearMethod, values: Mapping[str, Array], function: CyclingFunction) -> Array | None:
    """Return (x₀, x₋₁), or None if none was found."""
    if method.J is None:
        return None
    simulator = _Simulator(method, values, function)
    nearest, distances = simulator.fit_starts()
    if (on_cycle := distances < 1e-6 * function.clearance).any():
        return np.asarray(nearest[:, on_cycle.argmax()])

    # `init` cannot produce a state of the cycle (zero velocity, say). Search randomly around the best starts.
    rng = np.random.default_rng(0)
    best, log_range = nearest, (-2.0, 2.5)
    for steps in ROUND_STEPS:
        real, imaginary = rng.normal(size=(2, 2, SAMPLE_COUNT)) * 10 ** rng.uniform(*log_range, SAMPLE_COUNT)
        samples = real + 1j * imaginary if np.iscomplexobj(best) else real
        starts = np.c_[best, best[:, rng.integers(best.shape[1], size=SAMPLE_COUNT)] + samples]
        starts = starts.round(int(2 - log_range[0]))
        distances, attracted = simulator.simulate_runs(starts, steps)
        for epsilon in (1e-11, -1e-11):  # reject a start whose outcome depends on rounding
            if attracted.any():
                attracted[attracted] = simulator.simulate_runs(starts[:, attracted] * (1 + epsilon), steps)[1]
        if attracted.any():
            return np.asarray(starts[:, np.where(attracted, abs(starts[0]), np.inf).argmin()])
        best, log_range = starts[:, distances.argsort()[:ELITE_COUNT]], (log_range[0] - 0.4, 1.5)
    return None


class _Simulator:
    """Simulates s ↦ As + B·nonlinearity(Cs). The nonlinearity is constant near each point of the cycle."""

    def __init__(self, method: LinearMethod, values: Mapping[str, Array], function: CyclingFunction) -> None:
        A, B, self.C, _ = (index[0] for index in evaluate_matrices(method, values))
        mu, L = values["mu"][0], values["L"][0]
        self.A, self.B, self.function = A + mu * np.outer(B, self.C), (L - mu) * B[:, None], function
        self.J = np.concatenate([evaluate_row(index, values) for index in method.J or ()])
        # len(A) consecutive points determine all later ones. Each column is one phase of the cycle.
        self.windows = np.array([np.roll(function.points, -k) for k in range(len(A))])
        outputs, power = self.C[None], self.A
        while len(outputs) < 8192:
            outputs, power = np.r_[outputs, outputs @ power], power @ power
        self.outputs = outputs  # CAᵏ

    def fit_starts(self) -> tuple[Array, Array]:
        """Return, per phase, the least-squares start whose first points match the cycle's, and its residual."""
        forced, targets = np.zeros_like(self.windows), []
        for points in self.windows:
            targets.append(points - self.C @ forced)
            forced = self.A @ forced + self.B * self.function.nonlinearity(points)
        free = self.outputs[: len(self.A)] @ self.J
        starts = np.linalg.lstsq(free, np.array(targets))[0]
        return starts, abs(free @ starts - targets).max(axis=0)

    def simulate_runs(self, starts: Array, steps: int) -> tuple[Array, Array]:
        """Return each run's minimum distance to the cycle, and whether it then stays within 0.9 × the clearance."""
        state, order, index, path = self.J @ starts, len(self.A), np.arange(starts.shape[1]), []
        for _ in range(steps + order):
            path.append(self.C @ state)
            state = self.A @ state + self.B * self.function.nonlinearity(path[-1])
        distances, offsets = np.full(len(index), np.inf), np.zeros((order, len(index)), state.dtype)
        for k in range(steps // 32, steps + 1, steps // 32):
            deltas = np.array(path[k : k + order])[:, :, None] - self.windows[:, None]
            norms = abs(deltas).max(axis=0)
            nearer = norms.min(axis=1) < distances
            distances = np.minimum(distances, norms.min(axis=1))
            offsets = np.where(nearer, deltas[:, index, norms.argmin(axis=1)], offsets)
        attracted = distances < self.function.clearance
        future = self.outputs @ np.linalg.lstsq(self.outputs[:order], offsets[:, attracted])[0]
        attracted[attracted] = abs(future).max(axis=0) < 0.9 * self.function.clearance
        return distances, attracted
