"""Problems where a few rows or one direction dominate the gradient, checked against the exact optimum."""

import warnings
from fractions import Fraction

import numpy as np
import pytest
import scipy.sparse as sp
from numpy.testing import assert_allclose
from rational_reference import to_fractions
from scipy.linalg import LinAlgWarning

import riata

pytestmark = pytest.mark.filterwarnings("error")

STORAGE_FORMATS = {"C": np.ascontiguousarray, "csr": sp.csr_array}
# A unit vector: with these multiples of y as targets, a multi-task fit is the same multiples of a lasso.
TASK_SCALES = np.array([0.5, -0.5, 0.5, 0.5])


def solve_exactly(X, y, weights=None, *, alpha, l1_ratio=1.0, positive=False, fit_intercept=True):
    """The elastic net's coefficients, by an active-set method in rational arithmetic."""
    Z, weights = (
        to_fractions(np.column_stack([X, y])),
        to_fractions(np.ones(len(y)) if weights is None else weights),
    )
    moments = (Z.T * weights) @ Z / weights.sum()
    mean = weights @ Z / weights.sum() * int(fit_intercept)
    moments -= np.outer(mean, mean)
    column_count, l1 = X.shape[1], Fraction(alpha * l1_ratio)
    hessian = moments[:-1, :-1] + Fraction(alpha * (1 - l1_ratio)) * to_fractions(np.eye(column_count))
    coef, signs = to_fractions(np.zeros(column_count)), np.zeros(column_count, dtype=object)
    while True:
        gradient = moments[-1, :-1] - hessian @ coef
        excess = (gradient if positive else abs(gradient)) - l1
        if excess.max() <= 0:
            return coef.astype(float)
        signs[excess.argmax()] = 1 if gradient[excess.argmax()] > 0 else -1
        while True:
            active = np.flatnonzero(signs)
            system = np.column_stack(
                [hessian[np.ix_(active, active)], (moments[-1, :-1] - l1 * signs)[active]]
            )
            for k in range(len(active)):
                pivot = system[k] / system[k, k]
                system = system - np.outer(system[:, k], pivot)
                system[k] = pivot
            step = system[:, -1] - coef[active]
            lengths = [-w / d for w, d, s in zip(coef[active], step, signs[active], strict=True) if d * s < 0]
            length = min([1, *lengths])
            coef[active] += length * step
            signs[coef == 0] = 0
            if length == 1:
                break


def fit_coefficients(method, X, y, weights=None, **options):
    """The coefficients for y by one of the entry points."""
    if method == "path":
        alphas = options.pop("alpha") * np.array([100, 10, 1])
        return riata.fit_path(X, y, alphas=alphas, sample_weight=weights, **options).coefs[-1]
    if method == "multi-task":
        model = riata.MultiTaskElasticNet(**options).fit(X, np.outer(y, TASK_SCALES), weights)
        return TASK_SCALES @ model.coef_
    return riata.ElasticNet(**options).fit(X, y, weights).coef_


def make_dominant_rows(kind, ratio, rng):
    """200 x 8 of 0 and 1 with slopes 1 to 8. Two rows have `ratio` times the influence of the others."""
    X, weights = rng.integers(2, size=(200, 8)).astype(float), np.ones(200)
    if kind == "tied weights":
        X[0], X[1] = 0, 1
    if kind == "values":
        X[:2] *= np.sqrt(ratio)
    else:
        weights[:2] = ratio
    return X, X @ np.arange(1.0, 9.0) + rng.integers(-8, 9, size=200) / 64, weights


PENALTIES = {
    "tiny lasso": {"alpha": 1e-20, "l1_ratio": 1.0},
    "lasso": {"alpha": 1e-5, "l1_ratio": 1.0},
    "elastic net": {"alpha": 1e-18, "l1_ratio": 0.5},
    "positive": {"alpha": 0.0, "l1_ratio": 1.0, "positive": True},
}
CALLS = [
    (method, penalty)
    for method in ("fit", "path", "multi-task")
    for penalty in PENALTIES
    if method == "fit" or penalty != "positive"
]


@pytest.mark.parametrize("storage", STORAGE_FORMATS)
@pytest.mark.parametrize(("method", "penalty"), CALLS)
@pytest.mark.parametrize("ratio", [1e15, 1e18])
@pytest.mark.parametrize("kind", ["weights", "tied weights", "values"])
def test_fit_with_dominant_rows_matches_exact_solution(kind, ratio, method, penalty, storage, rng):
    X, y, weights = make_dominant_rows(kind, ratio, rng)
    coef = fit_coefficients(method, STORAGE_FORMATS[storage](X), y, weights, **PENALTIES[penalty])
    assert_allclose(coef, solve_exactly(X, y, weights, **PENALTIES[penalty]), atol=2e-3)


@pytest.mark.parametrize(("method", "penalty"), CALLS)
@pytest.mark.parametrize("ratio", [1e21, 1e26, 1e32, 1e100])
@pytest.mark.parametrize("kind", ["weights", "tied weights", "values"])
def test_rows_below_rounding_level_are_fitted_or_warned_about(kind, ratio, method, penalty, rng):
    X, y, weights = make_dominant_rows(kind, ratio, rng)
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always", LinAlgWarning)
        coef = fit_coefficients(method, X, y, weights, **PENALTIES[penalty])
    if not caught:
        assert_allclose(coef, solve_exactly(X, y, weights, **PENALTIES[penalty]), atol=0.05)


def test_tie_within_rounding_error_warns(rng):
    X, y, weights = make_dominant_rows("tied weights", 1e18, rng)
    with pytest.warns(LinAlgWarning):
        riata.Lasso(1.0).fit(X, y, weights)


@pytest.mark.parametrize("ratio", [1e15, 1e18])
def test_cross_validation_with_dominant_rows_matches_exact_solution(ratio, rng):
    X, y, weights = make_dominant_rows("tied weights", ratio, rng)
    splits = [(np.r_[0, 1, 2 + k : 200 : 2], np.r_[3 - k : 200 : 2]) for k in range(2)]
    model = riata.LassoCV(alphas=np.array([1e2, 1e-3]) / ratio, cv=splits).fit(X, y, weights)
    for (train, test), error in zip(splits, model.mse_path_[-1], strict=True):
        residual = y - X @ solve_exactly(X[train], y[train], weights[train], alpha=1e-3 / ratio)
        intercept = np.average(residual[train], weights=weights[train])
        assert error == pytest.approx(np.mean((residual[test] - intercept) ** 2), rel=1e-4)


@pytest.mark.parametrize("storage", STORAGE_FORMATS)
def test_dominant_rows_among_many_columns(storage, rng):
    X, weights = rng.integers(2, size=(300, 700)).astype(float), np.r_[1e18, 1e18, np.ones(298)]
    expected = np.r_[np.arange(1.0, 9.0), np.zeros(692)]
    model = riata.Lasso(1e-21).fit(STORAGE_FORMATS[storage](X), X @ expected, weights)
    assert_allclose(model.coef_, expected, atol=0.02)


def test_exponentially_decaying_weights_raise_no_warning(rng):
    X, weights = rng.normal(size=(2000, 6)), 0.9 ** np.arange(2000)
    X[:, 5] = X[:, 0]
    y = X[:, :5].sum(axis=1) + 0.1 * rng.normal(size=2000)
    for model in riata.Lasso(1e-3), riata.LinearRegression(positive=True):
        coef = model.fit(X, y, weights).coef_
        assert_allclose([coef[0] + coef[5], *coef[1:5]], 1, atol=0.2)


@pytest.mark.parametrize(("method", "penalty"), CALLS)
@pytest.mark.parametrize(("row_count", "other_count"), [(3000, 0), (1200, 900)])
@pytest.mark.parametrize("duration", [3.0, 1e-3])
@pytest.mark.parametrize("trend", [0.0, 1e-3])
def test_difference_of_two_timestamps(trend, duration, row_count, other_count, method, penalty, rng):
    start = 1.7e9 + rng.uniform(0, 3e7, row_count)
    end = start + rng.exponential(duration, row_count)
    # With a negative sign on start, the true slopes are positive.
    X = np.column_stack([-start, end, rng.normal(size=(row_count, other_count))])
    y = 3 * (end - start) / duration + trend * (start - 1.7e9) + rng.normal(size=row_count)
    options = PENALTIES[penalty] | {"alpha": 1e-4 * duration**2 * (penalty != "positive")}
    options["penalty_factor"] = np.r_[1, 1, np.full(other_count, 1e3 / duration**2)]
    if penalty == "tiny lasso":
        options["penalty_factor"][:2] = 0
    coef = fit_coefficients(method, X, y, **options)
    assert np.var(y - (X - X[0]) @ coef) < 1.1


@pytest.mark.parametrize(("method", "penalty"), CALLS)
@pytest.mark.parametrize("mean", [1e9, 1e11])
@pytest.mark.parametrize("slopes", [[3, 1, 2, 4], [3, -1, 2, -4]])
def test_large_means_without_intercept(slopes, mean, method, penalty, rng):
    noise = rng.normal(size=(100, 4))
    X, y = mean + noise, mean * sum(slopes) + noise @ slopes + 0.1 * rng.normal(size=100)
    options = PENALTIES[penalty] | {"fit_intercept": False}
    assert_allclose(fit_coefficients(method, X, y, **options), solve_exactly(X, y, **options), atol=5e-3)


@pytest.mark.parametrize("fit_intercept", [False, True])
@pytest.mark.parametrize("span", [1e5, 3e7])
def test_multi_task_fit_finds_difference_of_two_timestamps(span, fit_intercept, rng):
    start, duration, others = (
        1.7e9 + rng.uniform(0, span, 2000),
        rng.exponential(1, 2000),
        rng.normal(size=(2000, 20)),
    )
    X = np.column_stack([start, start + duration, others])
    Y = np.outer(duration, [1, 2, 1.5]) + others[:, :3] + 100 + 0.01 * rng.normal(size=(2000, 3))
    model = riata.MultiTaskLasso(0.03, fit_intercept=fit_intercept).fit(X, Y)
    design = np.column_stack([start / 1e9, X[:, 1] - start, others, np.full(2000, int(fit_intercept))])
    min_error = np.mean((Y - design @ np.linalg.lstsq(design, Y)[0]) ** 2)
    assert np.mean((Y - model.predict(X)) ** 2) < min_error + 0.01


@pytest.mark.parametrize("storage", STORAGE_FORMATS)
def test_float32_proportions_that_sum_to_one_are_dependent(storage, rng):
    X = rng.dirichlet(np.ones(4), 200).astype(np.float32)
    y = X @ [1, 2, 3, 4] + rng.normal(size=200)
    for target in y, -y:
        model = riata.LinearRegression(positive=True).fit(STORAGE_FORMATS[storage](X), target)
        assert model.coef_.max() < 10
    shares = rng.uniform(size=(200, 4)).astype(np.float32)
    shares /= shares.sum(axis=1, keepdims=True)
    for target in np.outer([1, -1], shares @ np.arange(4) + rng.normal(size=200)):
        assert (
            riata.LinearRegression(positive=True).fit(STORAGE_FORMATS[storage](shares), target).coef_.max()
            < 10
        )


@pytest.mark.parametrize("ratio", [1e15, 1e17, 1e18])
@pytest.mark.parametrize("penalty", PENALTIES)
def test_stream_with_dominant_rows_matches_exact_solution(penalty, ratio, rng):
    X, y, weights = make_dominant_rows("tied weights", ratio, rng)
    model = riata.ElasticNet(**PENALTIES[penalty])
    model.fit_batches([(X[rows], y[rows], weights[rows]) for rows in np.split(np.arange(200), 4)])
    assert_allclose(model.coef_, solve_exactly(X, y, weights, **PENALTIES[penalty]), atol=2e-3)


def test_targets_that_differ_by_rounding_do_not_make_a_row_dominant():
    """Without the first row, y is constant except for one unit in the last place."""
    X = np.outer([1, 0, 0, 0, 0], [1.24, -0.8])
    y = np.array([-0.587, -0.535, -0.535, -0.535, np.nextafter(-0.535, 0)])
    model = riata.Lasso(alpha=0.002, warm_start=True)
    model.coef_ = np.array([-0.125, 0.097])
    assert_allclose(model.fit(X, y).coef_, solve_exactly(X, y, alpha=0.002), rtol=1e-9)
