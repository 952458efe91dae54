"""SVRG, SAGA and Katyusha against NumPy loops that are given the same rows, and the oracle that serves them."""

import jax.numpy as jnp
import numpy as np
import pytest

import momentumscan as ms
from momentumscan.bench.dynamics import noise

RNG = np.random.default_rng(0)
X = RNG.normal(size=(12, 3)) * [2, 1, 0.3]
Y = np.sign(X @ [1, -1, 2] + 2 * RNG.normal(size=12))
A, N, L2 = Y[:, None] * X, 12, 0.2
L_MAX = (A**2).sum(1).max() / 4 + L2
PROBLEM = ms.problems.logistic((X, Y))


def grad(x, rows=slice(None)):
    return L2 * x - np.mean(A[rows] / (1 + np.exp(A[rows] @ x))[:, None], axis=0)


def svrg(x, batches, epoch, mu):
    for k, rows in enumerate(batches):
        if k % epoch == 0:
            snapshot, full = x, grad(x)
        yield (x := x - (grad(x, rows) - grad(snapshot, rows) + full) / (10 * L_MAX))


def saga(x, batches, epoch, mu):
    table = np.zeros((N, 3))
    for rows in batches:
        new = np.array([grad(x, [row]) for row in rows])
        x = x - ((new - table[rows]).mean(0) + table.mean(0)) / (3 * L_MAX)
        table[rows] = new
        yield x


def katyusha(x, batches, epoch, mu):
    tau = min(np.sqrt(epoch * mu / (3 * L_MAX)), 0.5)
    alpha, y, z, snapshot, ys = 1 / (3 * tau * L_MAX), x, x, x, []
    for rows in batches:
        x = tau * z + snapshot / 2 + (0.5 - tau) * y
        g = grad(snapshot) + grad(x, rows) - grad(snapshot, rows) - mu * x  # of f less ψ = μ‖x‖²/2
        z = (z / alpha - g) / (1 / alpha + mu)
        ys.append(y := ((3 * L_MAX - mu) * x - g) / (3 * L_MAX))
        if len(ys) == epoch:
            snapshot, ys = np.average(ys, 0, (1 + alpha * mu) ** np.arange(epoch)), []
        yield y


@pytest.mark.parametrize("loop", [svrg, saga, katyusha])
def test_variance_reduced_methods_match_plain_loops_and_converge(loop):
    path = ms.trace(PROBLEM, loop.__name__, l2=L2, batch_size=4, seed=5, steps=8000)
    batches = [np.asarray(noise.rows(jnp.int32(5), jnp.int32(k), 4, N)) for k in range(30)]
    assert any(len(set(rows)) < 4 for rows in batches)
    expected = list(loop(np.zeros(3), batches, 6, PROBLEM.mu(L2)))
    np.testing.assert_allclose(path.filter(regex=r"^x_\d")[1:31], expected, rtol=1e-10)
    assert path.error.iloc[-1] < 1e-8


def test_katyusha_solves_lasso_and_counts_snapshot_gradients():
    runs = ms.scan("lasso", "katyusha", data=(X, Y), seed=[0, 1], goal="error < 1e-8", every=10)
    assert (runs.outcome == "converged").all()
    assert runs.gradients.tolist() == pytest.approx((np.ceil(runs.iterations / 24) + 2 * runs.iterations / N).tolist())


def test_oracle_calls_share_minibatch_and_draws_are_independent():
    def step(x, oracle, p):
        other = oracle.draw(0)
        pairs = [(oracle.grad(x), oracle.grad(x, oracle.rows)), (oracle.grad(x), other.grad(x))]
        pairs += [(other.grad(x), oracle.draw(1).grad(x)), (other.grad(x), oracle.draw(0).grad(x))]
        return jnp.stack([(a - b)[0] for a, b in pairs] + [oracle.full_grad(x)[0]])

    problem = ms.Problem(lambda x, data: data.mean() * x[0], data=np.arange(1000.0), start=np.zeros(5))
    method = ms.Method(lambda x, previous, p: x, step, {}, iterate=lambda x, p: x)
    samples = ms.trace(problem, method, batch_size=1, steps=400).filter(regex=r"^x_\d")[1:]
    independent = np.arange(1000).std() * 2**0.5
    assert samples.std().tolist() == pytest.approx([0, independent, independent, 0, 0], rel=0.1, abs=1e-9)
    assert samples.x_4.iloc[0] == pytest.approx(499.5)


def test_variance_reduced_methods_name_missing_requirements():
    with pytest.raises(ValueError, match="svrg needs data with one row for each sample"):
        ms.trace("lrp", "svrg")
    with pytest.raises(ValueError, match="pass step= or L_max="):
        ms.trace(ms.Problem(lambda x, data: jnp.mean((data - x) ** 2), data=Y), "saga", start=0.0)
    with pytest.raises(ValueError, match="iteration needs batch_size"):
        ms.trace("lrp", (lambda x, previous, p: x, lambda x, oracle, p: x / (1 + oracle.iteration)))
