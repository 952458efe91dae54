"""The built-in problems that need no data, against closed forms, exact arithmetic and autodiff."""

import inspect
from dataclasses import replace
from fractions import Fraction

import jax
import numpy as np
import optax
import pytest
import scipy.io
import scipy.sparse
from hypothesis import given
from hypothesis import strategies as st

import momentumscan as ms
from momentumscan.problems import BUILT_IN, lrp, lrp_2d, piecewise, quadratic, roots_of_unity, rosenbrock, worst_case


@pytest.fixture(autouse=True)
def float64():
    with jax.enable_x64(True):
        yield


def call_by_name(function, *leading, **known):
    names = list(inspect.signature(function).parameters)[len(leading) :]
    return function(*leading, **{name: known[name] for name in names if name in known})


def resolve_parameters(problem, **given):
    """Return all that one run knows, without a scan."""
    known = {"data": problem.data}
    facts = {name: getattr(problem, name) for name in ("mu", "L", "minimiser", "minimum")}
    with np.errstate(all="ignore"):
        for name, rule in {**problem.defaults, **given, **facts, **problem.constants}.items():
            known[name] = call_by_name(rule, **known) if callable(rule) else rule
    return known


def make_laplacian(n):
    """Its eigenvalues are 4 sin²(πj/(2n + 2))."""
    return scipy.sparse.diags([-1.0, 2.0, -1.0], [-1, 0, 1], (n, n))


SMOOTH = {name: make for name, make in BUILT_IN.items() if name != "lasso"} | {
    "log-spaced": lambda: quadratic(dim=5),
    "spectrum": lambda: quadratic(spectrum=[3, 0.5, 1]),
    "dense": lambda: quadratic(matrix=make_laplacian(4).toarray()),
    "sparse": lambda: quadratic(matrix=make_laplacian(300)),
    "many pieces": lambda: piecewise(np.linspace(-2, 2, 40), 1 + np.arange(41) % 5),
    "heptagon": lambda: roots_of_unity(7),
    "many vertices": lambda: roots_of_unity(200),
    "chained": lambda: rosenbrock(5),
}


@pytest.mark.parametrize("name", SMOOTH)
def test_problem_grad_mu_and_l_match_autodiff(name):
    problem = SMOOTH[name]()
    p = resolve_parameters(problem, step=0.1, beta=0.6)
    shape = () if problem.dim == 1 else (problem.dim,)
    points = np.random.default_rng(0).normal(size=(40, *shape)) * 2
    points[0] = p["minimiser"]

    def evaluate_derivatives(x):
        def f(x):
            return call_by_name(problem.value, x, **p)

        return f(x), jax.grad(f)(x), call_by_name(problem.grad, x, **p), jax.hessian(f)(x).reshape(problem.dim, -1)

    values, autodiff, closed, hessians = map(np.asarray, jax.jit(jax.vmap(evaluate_derivatives))(points))
    np.testing.assert_allclose(closed, autodiff, rtol=1e-12, atol=1e-12)
    assert np.abs(closed[0]).max() < 1e-14
    assert values.argmin() == 0
    assert values[0] == pytest.approx(p["minimum"] or 0, abs=1e-14)
    local = problem.name in ("rosenbrock", "logistic")
    curvatures = np.linalg.eigvalsh(hessians[:1] if local else hessians)
    assert curvatures.min() == pytest.approx(p["mu"], rel=1e-9)
    if name == "logistic":  # its curvature is greatest at 0
        curvatures = np.linalg.eigvalsh(evaluate_derivatives(np.zeros(2))[3])
    assert curvatures.max() == pytest.approx(p["L"], rel=1e-9)


@pytest.mark.parametrize(
    ("problem", "method", "axes"),
    [
        ("lrp_2d", "triple_momentum", {}),
        ("piecewise", "ista", {"breakpoints": [-1, 0.5], "curvatures": [2, 9, 4]}),
        ("roots_of_unity", "agd", {"vertices": 5, "restart": "function"}),
        ("rosenbrock", "nesterov", {"b": [1, 10]}),
        ("quadratic", "momentum", {"dim": 3, "kappa": [1, 5, 50, 500], "beta": 0.5}),
        ("quadratic", optax.sgd, {"spectrum": [1, 4, 9], "step": 0.1}),
        ("quadratic", "gd", {"matrix": [[2.0]]}),
        ("quadratic", "heavy_ball", {"matrix": make_laplacian(300)}),
        ("worst_case", "fista", {"dim": 20, "restart": "gradient"}),
    ],
)
def test_scan_converges_from_default_start(problem, method, axes):
    runs = ms.scan(problem, method, device="cpu", **axes)
    assert (runs.outcome == "converged").all()
    assert runs.attrs["engine"] == "CPU kernel"


def test_lrp_2d_cycles_on_its_own_strip():
    runs = ms.scan("lrp_2d", "heavy_ball", start_0=[3.3, 3.0], start_1=[-4, 1])
    assert runs.step.iloc[0] == pytest.approx(16 / 121)
    assert runs.beta.iloc[0] == pytest.approx(81 / 121)
    assert runs.outcome.tolist() == ["converged"] * 2 + ["cycle"] * 2
    assert (ms.scan("lrp_2d", "heavy_ball", start_0=np.linspace(-5, 5, 1001)).outcome == "cycle").sum() == 501
    assert lrp_2d().value(np.array([3.0, 4.0])) == 12.5 * 9 - 24 * 3 + 36 + 2


# Piecewise quadratics


def test_piecewise_defaults_to_lrp():
    w, general = np.linspace(-3, 4, 57), piecewise()
    assert general.pieces() == lrp().pieces(25)
    np.testing.assert_array_equal(general.grad(w), lrp().grad(w, 25.0))
    np.testing.assert_array_equal(general.value(w), lrp().value(w, 25.0))


def test_piecewise_keeps_integers_and_fractions():
    breakpoints, curvatures = piecewise(Fraction(1, 3), np.array([2, 5])).pieces()
    assert (breakpoints, curvatures) == ((Fraction(1, 3),), (2, 5))
    assert [type(each) for each in (*breakpoints, *curvatures)] == [Fraction, int, int]


@given(st.sets(st.integers(-4, 4), max_size=4), st.lists(st.integers(-2, 6), min_size=5, max_size=5))
def test_piecewise_is_the_double_integral_of_its_curvatures(breakpoints, curvatures):
    breakpoints, curvatures = sorted(breakpoints), curvatures[: len(breakpoints) + 1]
    if not any(curvatures):
        return
    problem, w, zero = piecewise(breakpoints, curvatures), np.arange(-6400, 6401) / 64, 6400

    def integrate_from_zero(middles):
        total = np.r_[0, np.cumsum(middles) / 64]
        return total - total[zero]

    slope = integrate_from_zero(np.array(curvatures)[np.searchsorted(breakpoints, w[:-1], side="right")])
    height = integrate_from_zero((slope[1:] + slope[:-1]) / 2)
    np.testing.assert_array_equal(problem.grad(w), slope)
    np.testing.assert_array_equal(problem.value(w), height)
    bounded = slope[0] <= 0 <= slope[-1]
    assert problem.minimum == (pytest.approx(height.min(), abs=1e-3) if bounded else None)
    assert (problem.minimiser == 0) == (bounded and (np.delete(height, zero) > 0).all())


# The polygon of Goujaud, Taylor and Dieuleveut


@pytest.mark.parametrize(
    ("kappa", "step", "beta", "vertices", "expected"),
    [
        (25, 1 / 9, 4 / 9, 3, (19.5, -4.330127018922194)),
        (100, 4 / 121, 81 / 121, 4, (50.5, -10.0)),
        (100, 0.01, 0.9, 10, (36.28677106876, -5.87785252292474)),
        (10, 0.2308861570204069, 0.26987386361223836, 3, (7.609890638783911, -1.9567318133315397)),
        (1, 0.5, 0.5, 3, (1, 0)),
        (25, 0, 0.5, 3, (25, 0)),
    ],
)
def test_roots_of_unity_gradient_at_first_root(kappa, step, beta, vertices, expected):
    problem = roots_of_unity(vertices)
    p = resolve_parameters(problem, kappa=kappa, step=np.float64(step), beta=beta)
    np.testing.assert_allclose(call_by_name(problem.grad, np.array([1.0, 0.0]), **p), expected, atol=1e-12)


@pytest.mark.parametrize("vertices", [3, 7, 20])
def test_roots_of_unity_cycles_exactly_where_inequality_holds(vertices):
    rng, c = np.random.default_rng(vertices), np.cos(2 * np.pi / vertices)
    kappa, beta = 10 ** rng.uniform(0.5, 3, 500), 1 - 10 ** rng.uniform(-2, 0, 500)
    step, q = rng.uniform(0.01, 0.99, 500) * 2 * (1 + beta) / kappa, 1 / kappa
    holds = step**2 - 2 * (beta - c + q * (1 - beta * c)) * step + 2 * q * (1 - c) * (1 + beta**2 - 2 * beta * c) <= 0
    assert 20 < holds.sum() < 480

    configs = {"kappa": kappa, "step": step, "beta": beta}
    path = ms.trace("roots_of_unity", "heavy_ball", vertices=vertices, configs=configs, steps=2 * vertices)
    deviation = (
        (path.x_0 + 1j * path.x_1 - np.exp(2j * np.pi * path.iteration / vertices)).abs().groupby(path.run).max()
    )
    np.testing.assert_array_equal(deviation < 1e-9, holds)
    runs = ms.scan("roots_of_unity", "heavy_ball", vertices=vertices, configs=configs)
    assert (runs.outcome[holds] == "cycle").all()
    assert (runs.period[holds] == vertices).all()


def test_roots_of_unity_accepts_optax_parameter_names():
    actual = ms.trace("roots_of_unity", "heavy_ball", step=0.1, beta=0.7, start=(1, 0), steps=5)
    expected = ms.trace("roots_of_unity", optax.sgd, step=0.1, momentum=0.7, start=(1, 0), steps=5)
    np.testing.assert_allclose(expected[["x_0", "x_1"]], actual[["x_0", "x_1"]], atol=1e-12)


# Quadratics


def test_worst_case_problem_enforces_lower_bound():
    k, problem = 10, worst_case(21)
    last = ms.trace(problem, "agd", steps=k).iloc[-1]
    assert last[f"x_{k - 1}"] > 0
    assert last[f"x_{k}"] == 0
    assert last.value - problem.minimum >= 3 * np.sum(problem.minimiser**2) / (32 * (k + 1) ** 2)


def test_quadratic_log_spaced_spectrum_depends_on_kappa():
    kappa = np.array([1, 4, 100, 1e4])
    after = ms.trace("quadratic", "gd", dim=3, kappa=kappa, steps=1).query("iteration == 1")
    np.testing.assert_allclose(after[["x_0", "x_1", "x_2"]], 1 - kappa[:, None] ** [-1, -0.5, 0], atol=1e-15)


def test_quadratic_accepts_every_matrix_format(tmp_path):
    matrix = make_laplacian(6)
    np.save(tmp_path / "a.npy", matrix.toarray())
    scipy.sparse.save_npz(tmp_path / "a.npz", matrix.tocsr())
    scipy.io.mmwrite(tmp_path / "half.mtx", matrix, symmetry="symmetric")
    scipy.io.mmwrite(tmp_path / "whole.mtx", matrix.astype(int), symmetry="general")
    scipy.io.mmwrite(tmp_path / "dense.mtx", matrix.toarray())
    (tmp_path / "windows.mtx").write_text((tmp_path / "half.mtx").read_text() + "\n", "utf-8-sig", newline="\r\n")
    for source in (matrix, scipy.sparse.csr_array(matrix), matrix.todense(), *tmp_path.iterdir()):
        problem = quadratic(matrix=source)
        np.testing.assert_array_equal(problem.data, matrix.toarray())
        assert (problem.mu, problem.L) == pytest.approx(4 * np.sin(np.pi * np.array([1, 6]) / 14) ** 2)


def test_quadratic_keeps_large_matrix_sparse():
    n = 20_000
    problem = quadratic(matrix=make_laplacian(n))
    assert sum(part.size for part in problem.data) < 10 * n
    assert (problem.mu, problem.L) == pytest.approx(4 * np.sin(np.pi * np.array([1, n]) / (2 * n + 2)) ** 2, rel=1e-7)
    with pytest.raises(ValueError, match="negative eigenvalue"):
        quadratic(matrix=make_laplacian(n) - 1e-3 * scipy.sparse.identity(n))


def test_quadratic_uses_gradient_error_for_singular_matrix():
    triangle = 3 * np.eye(3) - 1  # a graph's Laplacian, with eigenvalues 0, 3, 3
    problem = quadratic(matrix=triangle)
    assert problem.minimiser is None
    assert problem.mu == pytest.approx(3)
    assert ms.scan(problem, "gd", step_scale=[0.5, 2.5]).outcome.tolist() == ["converged", "diverged"]


@pytest.mark.parametrize("rank", [12, 9])
def test_diagonalise_preserves_outcomes(rank):
    rng = np.random.default_rng(rank)
    factor = rng.normal(size=(12, rank))
    problem = quadratic(matrix=factor @ factor.T)
    diagonal, vectors = problem.diagonalise()
    np.testing.assert_allclose(vectors * diagonal.data @ vectors.T, problem.data, atol=1e-12)
    assert np.count_nonzero(diagonal.data) == rank
    assert (diagonal.minimiser is None) == (rank < 12)

    axes = {"step_scale": [0.5, 2.9, 3.9], "beta": [0.3, 0.9], "start": rng.normal(size=(3, 12))}
    rotated = ms.scan(problem, "heavy_ball", **axes)
    plain = ms.scan(replace(problem, diagonalise=None), "heavy_ball", **axes)
    assert {"converged", "diverged"} <= set(plain.outcome)
    assert rotated.outcome.equals(plain.outcome)
    assert rotated.iterations.equals(plain.iterations)
    assert rotated.start_0.equals(plain.start_0)
    assert not rotated.error.equals(plain.error)  # the rounding shows that the basis was another
    assert rank < 12 or ms.crosscheck(problem, "heavy_ball", **axes).agrees.all()


HEADER = "%%MatrixMarket matrix coordinate real symmetric\n"


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (HEADER + "2 2 2\n1 1 1,5\n2 2 1\n", "line 3.*decimal points"),
        (HEADER + "2 2 2\n1 1 1.5D+03\n2 2 1\n", "line 3"),
        (HEADER.replace("real", "integer") + "2 2 2\n1 1 1\n2 2 1.5\n", "line 4"),
        (HEADER + "2 2 4\n1 1 4\n2 1 1\n1 2 1\n2 2 4\n", r"\(1, 2\) is given twice"),
        (HEADER + "2 2 3\n1 1 4\n", "a.mtx"),
        ("4 1\n1 4\n", "%%MatrixMarket"),
        ("", "empty"),
    ],
)
def test_quadratic_rejects_malformed_matrix_file(tmp_path, text, message):
    (tmp_path / "a.mtx").write_text(text)
    with pytest.raises(ValueError, match=message):
        quadratic(matrix=tmp_path / "a.mtx")


@pytest.mark.parametrize(
    ("make", "given", "message"),
    [
        (quadratic, {"matrix": [[1, 2], [0, 1]]}, r"symmetric.*\(1, 2\) is 2 and \(2, 1\) is 0"),
        (quadratic, {"matrix": scipy.sparse.csr_array([[1, 0], [3, 1]])}, r"symmetric.*\(2, 1\) is 3"),
        (quadratic, {"matrix": [[1, 2], [2, 1]]}, "eigenvalue -1 is negative"),
        (quadratic, {"matrix": [[1, 0], [0, np.nan]]}, "nan in row 2, column 2"),
        (quadratic, {"matrix": scipy.sparse.csr_array([[1, 0], [np.inf, 1]])}, "inf in row 2, column 1"),
        (quadratic, {"matrix": np.ones((2, 3))}, "square"),
        (quadratic, {"matrix": 1j * np.eye(2)}, "real numbers"),
        (quadratic, {"matrix": "absent.mtx"}, "no file 'absent.mtx'"),
        (quadratic, {"spectrum": [0, 0]}, "every eigenvalue is 0"),
        (quadratic, {"spectrum": [1, np.nan]}, "finite"),
        (quadratic, {"spectrum": [1, 2], "dim": 2}, "only one"),
        (quadratic, {"dim": 1}, "dim must be"),
        (worst_case, {"dim": 2.5}, "dim must be"),
        (roots_of_unity, {"vertices": 2}, "vertices must be"),
        (piecewise, {"breakpoints": [2, 1]}, "1 follows 2"),
        (piecewise, {"curvatures": [1, 2]}, "so 3, not 2"),
        (piecewise, {"breakpoints": [1, "x"]}, "finite numbers, not 'x'"),
    ],
)
def test_factories_reject_invalid_arguments(make, given, message):
    with pytest.raises(ValueError, match=message):
        make(**given)
