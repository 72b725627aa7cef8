"""Iterative ridge and least squares with a few nearly collinear columns, such as timestamps."""

import numpy as np
import pytest
import scipy.linalg
import scipy.sparse as sp
from numpy.testing import assert_allclose

import riata

pytestmark = pytest.mark.filterwarnings("error")


def make_events(rng, row_count, level_count, mean_duration=1.0):
    """The level of each row, its start and end time, and a target that depends on their difference."""
    levels = rng.integers(level_count, size=row_count)
    start = 1.7e9 + rng.uniform(0, 3e7, row_count)
    end = start + rng.exponential(mean_duration, row_count)
    y = 5 * (end - start) / mean_duration + rng.normal(size=level_count)[levels] + rng.normal(size=row_count)
    return levels, np.column_stack([start, end]), y


def build_design(levels, numeric):
    indicators = sp.csr_array((np.ones(len(levels)), levels, np.arange(len(levels) + 1)))
    return sp.hstack([indicators, numeric], "csr")


def solve_by_level_means(levels, numeric, y, alpha, weights=None, basis=None):
    """The minimum-norm ridge coefficients and the objective, with the levels solved in closed form.

    The numeric columns are multiplied by ``basis`` first, which can subtract two timestamps exactly.
    """
    weights = np.ones(len(y)) if weights is None else weights
    basis = np.eye(numeric.shape[1]) if basis is None else basis
    columns = np.column_stack([numeric @ basis, y])
    columns -= np.average(columns, axis=0, weights=weights)
    columns = np.column_stack([np.ones(len(y)), columns])
    totals = np.bincount(levels, weights)
    sums = np.column_stack([np.bincount(levels, weights * column) for column in columns.T])
    effects = sums / np.where(totals > 0, totals + alpha, 1)[:, None]
    residuals = np.vstack(
        [
            np.sqrt(weights)[:, None] * (columns - effects[levels]),
            -np.sqrt(alpha) * effects,
            np.sqrt(alpha) * np.pad(basis, [(0, 0), (1, 1)]),
        ]
    )
    # Without a penalty the levels span the intercept, and the minimum norm gives them a mean of zero.
    first_column = int(alpha == 0)
    q, r = np.linalg.qr(residuals[:, first_column:-1])
    coefs = np.r_[np.zeros(first_column), scipy.linalg.solve_triangular(r, q.T @ residuals[:, -1])]
    level_coefs = effects @ np.r_[-coefs, 1]
    level_coefs[totals > 0] -= first_column * level_coefs[totals > 0].mean()
    return np.r_[level_coefs, basis @ coefs[1:]], np.sum((residuals @ np.r_[-coefs, 1]) ** 2)


def build_difference_basis(column_count):
    basis = np.eye(column_count)
    basis[0, 1] = -1
    return basis


def test_least_squares_on_timestamps_with_20000_levels(rng):
    levels, times, y = make_events(rng, 100_000, 20_000)
    X = build_design(levels, times)
    model = riata.LinearRegression().fit(X, y)
    expected, objective = solve_by_level_means(levels, times, y, 0, basis=build_difference_basis(2))
    assert np.mean((y - model.predict(X)) ** 2) == pytest.approx(objective / len(y), rel=1e-6)
    assert objective / len(y) == pytest.approx(0.80, abs=0.01)
    assert_allclose(model.coef_, expected, atol=1e-6)


@pytest.mark.parametrize("alpha", [0, 1e-12, 1e-3, 1, 1e3])
@pytest.mark.parametrize(
    "variant", ["csr", "csc", "weights", "milliseconds", "many columns", "partly zero", "few levels"]
)
def test_ridge_on_timestamps_is_exact(variant, alpha, rng):
    level_count = 1500 if variant == "few levels" else 5000
    levels, numeric, y = make_events(rng, 20_000, level_count, 1e-3 if variant == "milliseconds" else 1)
    weights = rng.integers(3, size=len(y)) * 1.0 if variant == "weights" else None
    if variant == "many columns":
        numeric = np.column_stack([numeric, rng.normal(size=(len(y), 12))])
    elif variant == "partly zero":
        numeric *= rng.random((len(y), 1)) < 0.02
    X = build_design(levels, numeric)
    model = riata.Ridge(alpha).fit(X.tocsc() if variant == "csc" else X, y, weights)
    basis = build_difference_basis(numeric.shape[1])
    # The reference cannot separate the intercept from the levels at an alpha that has no measurable effect.
    expected, _ = solve_by_level_means(levels, numeric, y, alpha if alpha > 1e-9 else 0, weights, basis)
    assert model.solver_ == "cg"
    assert_allclose(model.coef_, expected, rtol=1e-5, atol=1e-4 if variant == "milliseconds" else 1e-6)


@pytest.mark.parametrize("scale", [1, 1e-7])
def test_timestamp_that_is_nearly_constant_in_each_level(scale, rng):
    levels, delay = rng.integers(5000, size=20_000), rng.exponential(size=20_000)
    signup = rng.uniform(0, 3e7, 5000)[levels]
    X = build_design(levels, (signup + delay)[:, None] * scale)
    y = 5 * delay + rng.normal(size=len(levels))
    _, objective = solve_by_level_means(levels, delay[:, None], y, 0)
    residuals = y - riata.LinearRegression().fit(X, y).predict(X)
    assert residuals @ residuals == pytest.approx(objective, rel=1e-6)


@pytest.mark.parametrize("alpha", [0, 1e-12])
def test_dependent_dense_columns_get_minimum_norm(alpha, rng):
    levels, times, y = make_events(rng, 20_000, 5000)
    levels = np.unique(levels, return_inverse=True)[1]
    attribute = rng.normal(size=levels.max() + 1)
    attribute -= attribute.mean()
    X = build_design(levels, np.column_stack([times, times[:, 1], attribute[levels]]))
    coefs, _ = solve_by_level_means(levels, times, y, 0, basis=build_difference_basis(2))
    expected = np.r_[coefs[:-1], coefs[-1] / 2, coefs[-1] / 2, 0]
    null_vector = np.r_[attribute, 0, 0, 0, -1]
    expected -= null_vector * (null_vector @ expected) / (null_vector @ null_vector)
    # At the positive alpha, one rounding of the attribute's values moves the exact solution by about 4e-6.
    assert_allclose(riata.Ridge(alpha).fit(X, y).coef_, expected, atol=2e-5 if alpha else 1e-6)


def test_float32_fractions_that_sum_to_one_are_dependent(rng):
    levels, fractions = rng.integers(5000, size=20_000), rng.dirichlet(np.ones(4), 20_000)
    y = fractions @ [1, 2, 3, 4] + rng.normal(size=len(levels))
    model = riata.LinearRegression().fit(build_design(levels, fractions).astype(np.float32), y)
    assert_allclose(
        model.coef_, riata.LinearRegression().fit(build_design(levels, fractions), y).coef_, atol=1e-4
    )
    assert abs(model.coef_).max() < 10


def test_unpenalized_timestamps_with_duplicate_column(rng):
    levels, times, y = make_events(rng, 20_000, 5000)
    X = build_design(levels, np.column_stack([times, times[:, 1]]))
    factors = np.r_[np.ones(X.shape[1] - 3), 0, 0, 0]
    model = riata.Ridge(2, penalty_factor=factors).fit(X, y)
    residuals = y - model.predict(X)
    assert_allclose(np.bincount(levels, residuals), 2 * model.coef_[:-3], atol=1e-4)
    assert abs(np.corrcoef(residuals, times[:, 1] - times[:, 0])[0, 1]) < 1e-6
    assert model.coef_[-1] == pytest.approx(model.coef_[-2], rel=1e-6)


def test_multi_target_path_reports_valid_r2_and_gaps(rng):
    levels, times, y = make_events(rng, 20_000, 5000)
    X, Y = build_design(levels, times), np.column_stack([y, rng.normal(size=len(y)), np.ones(len(y))])
    path = riata.fit_path(X, Y, l1_ratio=0, alphas=[1e10, 1e-2, 1e-6])
    for target, index in np.ndindex(2, 3):
        alpha, coefs = path.alphas[index] * len(y), path.coefs[target, index]
        expected, objective = solve_by_level_means(
            levels, times, Y[:, target], alpha, None, build_difference_basis(2)
        )
        assert_allclose(coefs, expected, atol=1e-6)
        loss = (objective - alpha * expected @ expected) / len(y)
        assert path.r2[target, index] == pytest.approx(1 - loss / Y[:, target].var(), abs=1e-7)
    assert not path.coefs[2].any()
    assert (path.dual_gaps < 1e-9).all()


@pytest.mark.parametrize("standardize", [False, True])
@pytest.mark.parametrize("alpha", [1e-6, 1, 1e4])
@pytest.mark.parametrize("shape", [(4000, 1000), (1000, 2500)])
def test_large_dense_data_with_timestamps(shape, alpha, standardize, rng):
    _, times, y = make_events(rng, shape[0], 1)
    X = np.column_stack([times, rng.normal(size=shape)])
    model = riata.Ridge(alpha, standardize=standardize).fit(X, y)
    scales = X.std(axis=0) if standardize else np.ones(X.shape[1])
    basis = build_difference_basis(X.shape[1])
    Z = np.column_stack([times[:, 0], times[:, 1] - times[:, 0], X[:, 2:]])
    augmented = np.vstack([Z - Z.mean(axis=0), np.sqrt(alpha) * scales[:, None] * basis])
    projected, r = scipy.linalg.qr_multiply(augmented, np.r_[y - y.mean(), np.zeros(X.shape[1])])
    expected = basis @ scipy.linalg.solve_triangular(r, projected)
    assert_allclose(model.coef_, expected, atol=1e-6 * abs(expected).max())


@pytest.mark.parametrize("alpha", [0, 1])
@pytest.mark.parametrize(("pair_count", "density"), [(2, 0.05), (10, 0.3), (33, 1.0)])
def test_many_pairs_of_timestamps(pair_count, density, alpha, rng):
    events = [make_events(rng, 12_000, 4_000) for _ in range(pair_count)]
    numeric = np.hstack([times * (rng.random((len(times), 1)) < density) for _, times, _ in events])
    basis = scipy.linalg.block_diag(*[build_difference_basis(2)] * pair_count)
    levels, _, y = events[0]
    y = y + (numeric @ basis)[:, 1::2].sum(axis=1)
    X = build_design(levels, numeric)
    model = riata.Ridge(alpha).fit(X, y)
    _, expected = solve_by_level_means(levels, numeric, y, alpha, basis=basis)
    objective = np.sum((y - model.predict(X)) ** 2) + alpha * model.coef_ @ model.coef_
    assert model.solver_ == "cg"
    assert objective == pytest.approx(expected, rel=1e-6)
