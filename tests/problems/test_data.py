"""Logistic regression and the lasso against scikit-learn."""

import re

import jax
import numpy as np
import pandas as pd
import pytest
import scipy.optimize
import scipy.sparse
from hypothesis import given
from hypothesis import strategies as st
from sklearn.linear_model import Lasso, LogisticRegression

import momentumscan as ms
from momentumscan.problems import lasso, logistic

RNG = np.random.default_rng(0)
X = RNG.normal(size=(60, 4)) * (1, 2, 0.5, 1) + 0.3
RESPONSE = X @ (1.5, -1, 0, 0) + 2 + RNG.normal(size=60)
CLASSES = (RESPONSE + 2 * RNG.normal(size=60) > 2).astype(int)


def get_last_iterate(*arguments, **axes):
    path = ms.trace(*arguments, steps=1000, **axes)
    return path[path.iteration == 1000].filter(regex=r"^x(_\d+)?$").to_numpy()


def get_weights(model, intercept):
    return np.r_[model.coef_.ravel(), np.ravel(model.intercept_)[: int(intercept)]]


# Logistic regression


@pytest.mark.parametrize("intercept", [False, True])
def test_logistic_agrees_with_scikit_learn(intercept):
    problem, penalties = logistic((X, CLASSES), intercept=intercept), [0, 1e-3, 0.1, 10]
    iterates = get_last_iterate(problem, "agd", restart="gradient", l2=penalties)
    for l2, w in zip(penalties, iterates, strict=True):
        model = LogisticRegression(C=1 / (60 * l2) if l2 else 1e30, fit_intercept=intercept, tol=1e-13)
        expected = get_weights(model.set_params(solver="newton-cholesky").fit(X, CLASSES), intercept)
        np.testing.assert_allclose(w, expected, atol=1e-8)
        np.testing.assert_allclose(problem.minimiser(l2), w, atol=1e-13)
        loss = -model.predict_log_proba(X)[np.arange(60), CLASSES].mean() + l2 * np.sum(model.coef_**2) / 2
        assert problem.minimum(l2) == pytest.approx(loss, rel=1e-12)


@pytest.mark.parametrize(
    ("often", "seldom", "positive", "sign"),
    [(1, 0, "1", 1), (1, -1, "1", 1), (2, 4, "4", -1), ("yes", "no", "yes", 1), ("Yes", "no", "Yes", 1)],
)
def test_logistic_reports_positive_class(often, seldom, positive, sign):
    data = np.ones((4, 1)), [often] * 3 + [seldom]
    assert get_last_iterate("logistic", "gd", data=data).item() == pytest.approx(sign * np.log(3))
    runs = ms.scan("logistic", "gd", data=data)
    assert runs.outcome.item() == "converged"
    assert any(note.startswith(f"the positive class is {positive} ") for note in runs.attrs["notes"])
    assert logistic(data, positive=str(seldom)).minimiser(0) == pytest.approx(-np.log(3))


@pytest.mark.parametrize(("margin", "loss", "slope"), [(-1000, 1000, -1), (0, np.log(2), -0.5), (1000, 0, 0)])
def test_logistic_is_accurate_at_any_margin(margin, loss, slope):
    problem = logistic(([1, -1], [1, 0]))
    with jax.enable_x64(True):
        given = jax.numpy.asarray(float(margin)), problem.data, 0.0, np.ones(1)
        assert problem.value(*given) == pytest.approx(loss, rel=1e-15)
        assert problem.grad(*given).item() == jax.grad(problem.value)(*given) == slope


@given(st.integers(0, 10**6))
def test_logistic_separability_matches_linear_programme(seed):
    rng = np.random.default_rng(seed)
    rows, columns = rng.integers(4, 16), rng.integers(1, 5)
    features, signs = rng.integers(-1, 3, (rows, columns)), np.r_[1, -1, rng.choice([-1, 1], rows - 2)]
    signed = signs[:, None] * np.c_[features, np.ones(rows)]
    best = scipy.optimize.linprog(-signed.sum(0), -signed, np.zeros(rows), bounds=(-1, 1))
    problem = logistic((features * 10.0 ** rng.integers(-3, 4, columns), signs), intercept=True)
    if best.fun < -1e-7:
        with pytest.raises(ValueError, match=r"separable.*l2"):
            problem.minimum(0)
    else:
        assert problem.minimum(0) == pytest.approx(problem.minimum(1e-14), abs=1e-6)
    assert 0 < problem.minimum(1e-9) < problem.minimum(1e-3) + 1e-15 < np.log(2) + 2e-15


def test_logistic_requires_penalty_for_separable_classes():
    data = [-2, -1, 1, 3], [0, 0, 1, 1]
    with pytest.raises(ValueError, match="l2=0 the classes are separable"):
        ms.scan("logistic", "gd", data=data, l2=[1, 0.1, 0, 2])
    assert ms.scan("logistic", "gd", data=data, l2=0.01).outcome.item() == "converged"


def test_logistic_has_minimum_but_no_minimiser_for_dependent_columns():
    plain, doubled = logistic((X, CLASSES)), logistic((np.c_[X, X, np.zeros(60)], CLASSES))
    assert doubled.minimiser is None
    assert doubled.minimum(0) == pytest.approx(plain.minimum(0), rel=1e-13)
    assert doubled.minimum(0.2) == pytest.approx(plain.minimum(0.1), rel=1e-13)
    assert (doubled.mu(0), doubled.mu(0.2)) == pytest.approx((2 * plain.mu(0), 0.2))
    assert (ms.scan(doubled, "nesterov", l2=[0, 0.2]).outcome == "converged").all()


# The lasso


@pytest.mark.parametrize(("standardise", "intercept"), [(False, False), (False, True), (True, False)])
def test_lasso_agrees_with_scikit_learn(standardise, intercept):
    problem, penalties = lasso((X, RESPONSE), standardise=standardise, intercept=intercept), [1e-3, 0.3, 1, 50]
    features = (X - X.mean(0)) / X.std(0) if standardise else X
    for l1, w in zip(penalties, get_last_iterate(problem, "fista", restart="gradient", l1=penalties), strict=True):
        model = Lasso(l1, fit_intercept=intercept or standardise, tol=1e-14).fit(features, RESPONSE)
        expected = get_weights(model, intercept)
        np.testing.assert_allclose(w, expected, atol=1e-8)
        np.testing.assert_allclose(problem.minimiser(l1), w, atol=1e-13)
        assert (w == 0).tolist() == (expected == 0).tolist() == (problem.minimiser(l1) == 0).tolist()
        loss = np.mean((model.predict(features) - RESPONSE) ** 2) / 2 + l1 * np.abs(model.coef_).sum()
        assert problem.minimum(l1) == pytest.approx(loss, rel=1e-12)
        if expected.any():
            active = np.c_[features, np.ones((60, int(intercept)))][:, expected != 0]
            assert problem.mu(l1) == pytest.approx(np.linalg.eigvalsh(active.T @ active / 60)[0])


@pytest.mark.parametrize("scale", [1, 1e-6])
def test_lasso_scales_with_its_target(scale):
    given = {"data": ([[1], [1]], [2 * scale] * 2), "l1": scale}
    assert get_last_iterate("lasso", "ista", **given).item() == pytest.approx(scale, rel=1e-15, abs=0)
    assert ms.scan("lasso", "ista", **given).iterations.item() == 1


@given(st.integers(0, 10**6))
def test_lasso_minimum_closes_duality_gap(seed):
    rng = np.random.default_rng(seed)
    rows, columns = rng.integers(2, 12, 2)
    features = rng.normal(size=(rows, columns))[:, rng.integers(0, columns, columns + 2)]  # some twice
    y, l1 = rng.normal(size=rows), 10 ** rng.uniform(-2, 0)
    w = Lasso(l1, fit_intercept=False, tol=1e-12, max_iter=10**6).fit(features, y).coef_
    residual = y - features @ w
    dual = residual * min(1, l1 * rows / np.abs(features.T @ residual).max())
    problem = lasso((features, y))
    assert problem.minimiser is None
    assert (dual @ y - dual @ dual / 2) / rows - 1e-12 <= problem.minimum(l1)
    assert problem.minimum(l1) <= np.mean(residual**2) / 2 + l1 * np.abs(w).sum() + 1e-12
    least_squares = np.mean((features @ np.linalg.lstsq(features, y)[0] - y) ** 2) / 2
    assert problem.minimum(0) == pytest.approx(least_squares, abs=1e-12)


def test_lasso_solution_is_identical_in_subprocess(monkeypatch):
    in_process = lasso((X, RESPONSE)).minimiser(0.3)
    monkeypatch.setattr("momentumscan.problems.nonnegative.MAX_IN_PROCESS_SIZE", 0)
    monkeypatch.delattr(scipy.optimize, "nnls")
    np.testing.assert_array_equal(lasso((X, RESPONSE)).minimiser(0.3), in_process)


def test_lasso_reaches_minimum_with_more_columns_than_rows():
    wide = np.random.default_rng(1).normal(size=(8, 30))
    path = ms.trace("lasso", "fista", data=(wide, RESPONSE[:8]), restart="function", steps=2000)
    assert abs(path.gap.iloc[-1]) < 1e-12


@pytest.mark.parametrize(
    ("problem", "axes", "factor"),
    [
        ("lasso", {"data": (np.eye(2), [1, 1]), "l1": 0}, 1),
        ("logistic", {"data": (np.diag([1, -1]), [1, 0]), "l2": 1}, 0.5),
    ],
)
def test_trace_samples_minibatch_as_large_as_data(problem, axes, factor):
    """From 0, a step of 1 moves to factor × the mean of the rows drawn."""
    path = ms.trace(problem, "ista", step=1, batch_size=2, seed=range(40), steps=1, **axes).query("iteration == 1")
    assert set(zip(path.x_0 / factor, path.x_1 / factor, strict=True)) == {(1, 0), (0.5, 0.5), (0, 1)}


def test_scan_command_reads_data_file(cli, tmp_path):
    kinds = np.where(CLASSES, "01 sick", RNG.choice(["well", "unsure"], 60))
    table = pd.DataFrame(X, columns=list("abcd")).assign(who="someone", kind=kinds, day=1)
    table.to_csv(tmp_path / "my data.csv", sep=";", decimal=",", index=False)
    arguments = ["data=my data.csv", "target=kind", "drop=who,day", "positive=01 sick", "standardise=true", "l2=0.1"]
    result = cli("scan", "logistic", "heavy_ball", *arguments)
    assert result.status == 0
    assert "the positive class is 01 sick" in result.out
    assert "none is contradicted" in result.out
    L = np.linalg.eigvalsh(np.corrcoef(X.T))[-1] / 4
    assert float(re.search(r"L = ([\d.]+) \+ l2", result.out)[1]) == pytest.approx(L, rel=1e-9)
    rejected = cli("scan", "logistic", "gd", *arguments[:2])
    assert rejected.status == 2
    assert "line 2, column 'who'" in rejected.err


@pytest.mark.parametrize("yes, no", [("true", "false"), ("TRUE", "FALSE"), ("True", "False")])
def test_logistic_matches_boolean_positive_case_insensitively(tmp_path, yes, no):
    file = tmp_path / "data.csv"
    file.write_text(f"a,y\n1,{yes}\n2,{no}\n3,{yes}\n")
    assert ms.problems.logistic(file, positive=False).data[0].ravel().tolist() == [-1, 2, -3]
