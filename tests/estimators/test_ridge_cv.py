"""Features specific to `RidgeCV`: leave-one-out, scorers, `alpha_per_target`, and the automatic grid."""

import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
from numpy.testing import assert_allclose, assert_array_equal
from oracle import assert_optimal
from sample_data import make_data
from sklearn import linear_model, metrics
from sklearn.exceptions import UndefinedMetricWarning
from sklearn.model_selection import KFold, LeaveOneOut

import riata

ALPHAS = [1.0, 100.0, 0.01, 10.0]
SCORINGS = [None, "r2", "neg_mean_squared_error", "neg_root_mean_squared_error", "neg_mean_absolute_error"]


def predict_leave_one_out(X, y, alpha, weights, **options):
    """Each row's prediction by a model fitted to the others."""
    model = riata.Ridge(alpha, **options)
    splits = LeaveOneOut().split(X)
    return np.concatenate(
        [model.fit(X[train], y[train], weights[train]).predict(X[row]) for train, row in splits]
    )


@pytest.mark.parametrize("p", [5, 40], ids=["tall", "wide"])
@pytest.mark.parametrize("container", [np.asarray, sp.csr_array])
@pytest.mark.parametrize("fit_intercept", [True, False])
def test_leave_one_out_equals_refitting_without_each_row(p, container, fit_intercept):
    X, y = make_data(20, p)
    weights = np.arange(20.0) % 4
    options = {"fit_intercept": fit_intercept, "penalty_factor": [0, np.inf, 3, *[1] * (p - 3)]}
    model = riata.RidgeCV(ALPHAS, store_cv_results=True, rule="1se", **options).fit(container(X), y, weights)
    scores = np.transpose(
        [weights * (y - predict_leave_one_out(X, y, a, weights, **options)) ** 2 for a in ALPHAS]
    )
    sample = scores[weights > 0]
    mean, se = scores.mean(axis=0), sample.std(axis=0, ddof=1) * np.sqrt(len(sample)) / 20
    assert_allclose(model.cv_results_, scores, rtol=1e-7)
    assert model.alpha_min_ == ALPHAS[mean.argmin()]
    assert model.alpha_ == np.max(np.compress(mean <= mean.min() + se[mean.argmin()], ALPHAS))
    assert model.best_score_ == pytest.approx(-mean[ALPHAS.index(model.alpha_)])
    assert_allclose(model.path_.cv_se, se[np.argsort(ALPHAS)[::-1]], rtol=1e-7)
    assert_optimal(model, X, y, weights)


@pytest.mark.parametrize("scoring", SCORINGS)
@pytest.mark.parametrize("per_target", [False, True])
def test_leave_one_out_scoring(scoring, per_target):
    X, Y = make_data(20, 5, target_count=2)
    Y[:, 1] += 5 * np.sin(np.arange(20))
    weights = np.arange(20.0) % 4
    model = riata.RidgeCV(ALPHAS, scoring=scoring, alpha_per_target=per_target, store_cv_results=True).fit(
        X, Y, weights
    )
    predictions = [predict_leave_one_out(X, Y, alpha, weights) for alpha in ALPHAS]
    metric, sign = {
        None: (metrics.mean_squared_error, -weights.mean()),
        "r2": (metrics.r2_score, 1),
    }.get(scoring) or (getattr(metrics, scoring.removeprefix("neg_")), -1)
    average = "raw_values" if per_target else "uniform_average"
    scores = sign * np.array(
        [metric(Y, predicted, sample_weight=weights, multioutput=average) for predicted in predictions]
    )
    assert_allclose(model.best_score_, scores.max(axis=0))
    assert_array_equal(model.alpha_, np.take(ALPHAS, scores.argmax(axis=0)))
    assert_allclose(model.coef_, riata.Ridge(model.alpha_).fit(X, Y, weights).coef_)
    if scoring is not None:
        assert_allclose(model.cv_results_, np.stack(predictions, axis=2))


@pytest.mark.parametrize("scoring", SCORINGS)
@pytest.mark.parametrize("target_count", [None, 2])
def test_k_fold_scoring_matches_scikit_learn(scoring, target_count):
    X, y = make_data(target_count=target_count, noise=2)
    options = {"scoring": scoring, "cv": KFold(4, shuffle=True, random_state=0)}
    model, reference = (
        riata.RidgeCV(ALPHAS, **options).fit(X, y),
        linear_model.RidgeCV(ALPHAS, **options).fit(X, y),
    )
    for name in ("alpha_", "best_score_", "coef_", "intercept_"):
        assert_allclose(getattr(model, name), getattr(reference, name), rtol=1e-9, err_msg=name)


@pytest.mark.parametrize("container", [np.asarray, sp.coo_array, pd.DataFrame])
def test_scorer_receives_rows_and_weights_of_random_splitter(container, rng):
    X, y = make_data()
    weights = rng.uniform(0.5, 2, len(y))

    def compute_cv_mean(scoring):
        cv = KFold(3, shuffle=True, random_state=np.random.RandomState(0))
        return riata.RidgeCV(ALPHAS, scoring=scoring, cv=cv).fit(container(X), y, weights).path_.cv_mean

    assert_allclose(compute_cv_mean(metrics.make_scorer(metrics.r2_score)), compute_cv_mean("r2"))


@pytest.mark.parametrize("cv", [None, 3])
def test_scorer_without_sample_weight_warns(cv):
    scoring = metrics.make_scorer(lambda y, predicted: -abs(y - predicted).mean())
    with pytest.warns(UserWarning, match="takes no sample_weight"):
        model = riata.RidgeCV(scoring=scoring, cv=cv).fit(*make_data(), sample_weight=np.ones(60))
    expected = riata.RidgeCV(scoring="neg_mean_absolute_error", cv=cv).fit(*make_data())
    assert model.best_score_ == pytest.approx(expected.best_score_)


@pytest.mark.parametrize("cv", [None, 3])
def test_ties_select_first_listed_alpha(cv):
    assert riata.RidgeCV([10, 1000, 0.1], scoring=lambda *_: 0.5, cv=cv).fit(*make_data()).alpha_ == 10


@pytest.mark.parametrize("alphas", [(2.0,), 2.0, 2])
@pytest.mark.parametrize("cv", [None, 3])
def test_single_alpha(alphas, cv):
    assert riata.RidgeCV(alphas, cv=cv).fit(*make_data()).alpha_ == 2.0


def test_r2_on_single_rows_warns():
    with pytest.warns(UndefinedMetricWarning, match="not tuned"):
        riata.RidgeCV(cv=LeaveOneOut()).fit(*make_data(10))


@pytest.mark.parametrize("cv", [None, 4])
@pytest.mark.parametrize("scale", [1e-4, 1, 1e5])
def test_automatic_grid_brackets_best_alpha_at_any_scale(cv, scale):
    X, y = make_data(40, 20, noise=2)
    model = riata.RidgeCV("auto", cv=cv).fit(X * scale, y)
    assert model.alpha_at_edge_ is None
    assert model.alpha_ == pytest.approx(riata.RidgeCV("auto", cv=cv).fit(X, y).alpha_ * scale**2)


@pytest.mark.parametrize("cv", [None, 4])
def test_column_scales_from_1e_minus_4_to_1e8(cv):
    X, y = make_data(40)
    scales, alphas = np.geomspace(1e-4, 1e8, 8), np.geomspace(1e4, 1e-10, 8)
    errors = np.zeros(len(alphas))
    for train, test in KFold(cv or 40).split(X):
        centered, mean = X - X[train].mean(axis=0), y[train].mean()
        for alpha_index, alpha in enumerate(alphas):
            # The same problem in the original units, where it is well conditioned.
            matrix = centered[train].T @ centered[train] + np.diag(alpha / scales**2)
            coef = np.linalg.solve(matrix, centered[train].T @ (y[train] - mean))
            errors[alpha_index] += np.mean((y[test] - mean - centered[test] @ coef) ** 2) / (cv or 40)
    model = riata.RidgeCV(alphas, cv=cv, scoring="neg_mean_squared_error").fit(X * scales, y)
    assert_allclose(model.path_.cv_mean, errors, rtol=1e-7)
    assert_optimal(model, X * scales, y)


@pytest.mark.parametrize("fit_intercept", [True, False])
def test_automatic_grid_of_large_data_spans_its_spectrum(fit_intercept, rng):
    X = rng.standard_normal((1300, 1003)) + 30 * rng.standard_normal((1300, 1)) + 100
    X[:, 0] *= 1e9
    factors = np.r_[np.inf, np.ones(1002)]
    model = riata.RidgeCV("auto", fit_intercept=fit_intercept, penalty_factor=factors).fit(
        X, X[:, 1] - X[:, 2]
    )
    values = np.linalg.svd(X[:, 1:] - fit_intercept * X[:, 1:].mean(axis=0), compute_uv=False) ** 2
    assert_allclose(model.path_.alphas[[0, -1]], [1e3 * values[0], values[-1] / 1e3], rtol=1e-5)


@pytest.mark.parametrize("ignored_value", [0.0, 1e160, np.finfo(float).max])
def test_zero_weight_rows_do_not_change_validation_curve(ignored_value):
    X, y = make_data()
    model = riata.RidgeCV(np.geomspace(0.1, 1e3, 9), scoring="neg_mean_squared_error")
    expected = model.fit(X, y).path_
    tiled_X = np.tile(X, (5, 1))
    tiled_X[-1, 0] = ignored_value
    actual = model.fit(tiled_X, np.tile(y, 5), np.arange(5 * len(y)) < len(y)).path_
    assert_allclose([actual.cv_mean, actual.cv_se], [expected.cv_mean, expected.cv_se])


def test_r2_is_undefined_if_any_moments_hold_one_row():
    X, y = make_data()
    folds = [riata.Moments.from_data(X[rows], y[rows]) for rows in np.split(np.arange(len(y)), [1, 30])]
    with pytest.warns(UndefinedMetricWarning):
        assert np.isnan(riata.RidgeCV().fit_moments(folds).best_score_)


@pytest.mark.parametrize("alphas", [[0.1], [10, 1, 0.1], np.geomspace(10, 0.1, 9)])
@pytest.mark.parametrize(
    ("shape", "scale", "noise", "perturbation"), [((7000, 40), 1e4, 1e-3, 100), ((50, 3), 1e7, 0, 1e4)]
)
def test_leave_one_out_of_only_row_that_separates_two_columns(shape, scale, noise, perturbation, alphas):
    rng = np.random.default_rng(0)
    X = rng.normal(size=shape) * scale
    y = X.sum(axis=1) / scale + rng.normal(size=len(X))
    X[:, 1] = X[:, 0] + noise * rng.normal(size=len(X))
    X[0, 1] += perturbation
    actual = riata.RidgeCV(alphas, store_cv_results=True).fit(X, y).cv_results_[0]
    # Rotating the two columns by 45 degrees preserves the penalty and makes them well conditioned.
    Z = np.column_stack([(X[:, 0] + X[:, 1]) / 2**0.5, (X[:, 0] - X[:, 1]) / 2**0.5, X[:, 2:]])
    Z, z = Z - Z[1:].mean(axis=0), y - y[1:].mean()
    for alpha, error in zip(alphas, actual, strict=True):
        coef = np.linalg.solve(Z[1:].T @ Z[1:] + alpha * np.eye(shape[1]), Z[1:].T @ z[1:])
        assert error == pytest.approx((z[0] - Z[0] @ coef) ** 2, rel=1e-6)


@pytest.mark.parametrize("n", [70, 400, 4000])
@pytest.mark.parametrize("container", [np.asarray, sp.csr_array])
def test_leverages_with_and_without_eigenvectors(n, container, rng):
    X, y, weights = rng.normal(size=(n, 60)), rng.normal(size=(n, 2)), rng.uniform(0.5, 2, n)
    alphas, Z = np.geomspace(1e3, 1e-2, 9), np.column_stack([X, np.ones(n)])
    actual = riata.RidgeCV(alphas, store_cv_results=True).fit(container(X), y, weights).cv_results_
    for alpha_index, alpha in enumerate(alphas):
        solution_operator = np.linalg.solve(Z.T * weights @ Z + np.diag([alpha] * 60 + [0]), Z.T * weights)
        leverages = np.einsum("ij,ji->i", Z, solution_operator)
        residuals = (y - Z @ (solution_operator @ y)) / (1 - leverages)[:, None]
        assert_allclose(actual[..., alpha_index], weights[:, None] * residuals**2, rtol=1e-8, atol=1e-14)
