"""Held-out errors and selected models equal those of converged scikit-learn, for any splitter."""

import weakref

import numpy as np
import pytest
import scipy.sparse as sp
from numpy.testing import assert_allclose
from oracle import assert_optimal, assert_path_optimal
from sample_data import make_data
from sklearn import linear_model, model_selection
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import riata

ROW_COUNT = 47
CONVERGED_OPTIONS = {"tol": 1e-13, "max_iter": 1_000_000}
ROW_INDICES = np.arange(ROW_COUNT)

SPLITTERS = {
    "k_fold": 4,
    "shuffled": model_selection.KFold(4, shuffle=True, random_state=3),
    "repeated": model_selection.RepeatedKFold(n_splits=3, n_repeats=2, random_state=0),
    "grouped": list(model_selection.GroupKFold(3).split(ROW_INDICES, groups=ROW_INDICES % 7)),
    "time_series": model_selection.TimeSeriesSplit(3),
    "shuffle_split": model_selection.ShuffleSplit(3, train_size=0.5, test_size=0.2, random_state=0),
    "overlapping": [(np.r_[0:30, 0:10], np.r_[20:40, 35:40]), (-1 - ROW_INDICES[:30], ROW_INDICES[:25])],
}

for_each_splitter = pytest.mark.parametrize("cv", SPLITTERS.values(), ids=SPLITTERS)
for_each_shape = pytest.mark.parametrize("p", [8, 90], ids=["tall", "wide"])
with_and_without_weights = pytest.mark.parametrize(
    "weights", [None, 0.5 + ROW_INDICES % 3], ids=["unweighted", "weighted"]
)


def compute_reference_errors(model, alphas, X, y, cv, weights=None):
    """Held-out squared errors (A, K) from one separate fit for each split and alpha."""
    weights = np.ones(len(y)) if weights is None else weights
    errors = []
    for train, test in model_selection.check_cv(cv).split(X):
        fits = (model.set_params(alpha=alpha).fit(X[train], y[train], weights[train]) for alpha in alphas)
        errors.append([np.average((y - fit.predict(X))[test] ** 2, weights=weights[test]) for fit in fits])
    return np.transpose(errors)


@for_each_splitter
@for_each_shape
@with_and_without_weights
def test_elastic_net_matches_scikit_learn(cv, p, weights):
    X, y = make_data(ROW_COUNT, p)
    options = {"l1_ratio": [0.5, 1.0], "eps": 0.02, "cv": cv}
    model = riata.ElasticNetCV(alphas=6, **options).fit(X, y, weights)
    alpha_count_parameter = "n_alphas" if hasattr(linear_model.ElasticNetCV(), "n_alphas") else "alphas"
    reference = linear_model.ElasticNetCV(**{alpha_count_parameter: 6}, **options, **CONVERGED_OPTIONS).fit(
        X, y, weights
    )
    for name in ("alphas_", "mse_path_", "alpha_", "l1_ratio_", "coef_", "intercept_"):
        assert_allclose(getattr(model, name), getattr(reference, name), rtol=1e-8, atol=1e-8, err_msg=name)


@for_each_splitter
@for_each_shape
@with_and_without_weights
def test_ridge_matches_separate_fits(cv, p, weights):
    X, y = make_data(ROW_COUNT, p)
    model = riata.RidgeCV([1, 100, 0.1, 10], cv=cv, scoring="neg_mean_squared_error").fit(X, y, weights)
    errors = compute_reference_errors(linear_model.Ridge(), [100, 10, 1, 0.1], X, y, cv, weights).mean(axis=1)
    assert_allclose(model.path_.cv_mean, errors, rtol=1e-8)
    assert model.alpha_ == [100, 10, 1, 0.1][errors.argmin()]
    assert model.best_score_ == pytest.approx(-errors.min(), rel=1e-8)
    assert_optimal(model, X, y, weights)


@for_each_splitter
@for_each_shape
@pytest.mark.parametrize(
    "model", [riata.LassoCV(alphas=4, eps=0.05), riata.RidgeCV()], ids=["lasso", "ridge"]
)
def test_sparse_equals_dense(model, cv, p):
    X, y = make_data(ROW_COUNT, p)
    X[X < 1.3] = 0
    model.set_params(cv=cv, standardize=True)
    dense = model.fit(X, y, 1 + ROW_INDICES % 2).path_
    sparse = model.fit(sp.csr_array(X), y, 1 + ROW_INDICES % 2).path_
    assert_allclose(sparse.cv_mean, dense.cv_mean, rtol=1e-8)
    assert_allclose(sparse.coefs, dense.coefs, atol=1e-8)


@for_each_shape
def test_multi_task_matches_scikit_learn(p):
    X, Y = make_data(ROW_COUNT, p, target_count=3)
    options = {
        "l1_ratio": [0.5, 1.0],
        "alphas": [1.0, 0.3, 0.1],
        "cv": SPLITTERS["shuffled"],
        **CONVERGED_OPTIONS,
    }
    model = riata.MultiTaskElasticNetCV(**options).fit(X, Y)
    reference = linear_model.MultiTaskElasticNetCV(**options).fit(X, Y)
    for name in ("mse_path_", "alpha_", "l1_ratio_", "coef_", "intercept_"):
        assert_allclose(getattr(model, name), getattr(reference, name), rtol=1e-6, atol=1e-6, err_msg=name)


@for_each_shape
@pytest.mark.parametrize(
    "cv", [SPLITTERS["shuffled"], SPLITTERS["time_series"]], ids=["shuffled", "time_series"]
)
def test_standardize_scales_inside_each_fold(cv, p):
    X, y = make_data(ROW_COUNT, p)
    X *= np.geomspace(1e-2, 1e2, p) * np.linspace(1, 3, ROW_COUNT)[:, None]
    for model, reference in [
        (riata.LassoCV(), linear_model.Lasso(**CONVERGED_OPTIONS)),
        (riata.RidgeCV(), linear_model.Ridge()),
    ]:
        step = type(reference).__name__.lower()
        search = model_selection.GridSearchCV(
            make_pipeline(StandardScaler(), reference),
            {f"{step}__alpha": [1.0, 0.3, 0.1]},
            cv=cv,
            scoring="neg_mean_squared_error",
        ).fit(X, y)
        model.set_params(alphas=[1.0, 0.3, 0.1], cv=cv, standardize=True)
        if step == "ridge":
            model.set_params(scoring="neg_mean_squared_error")
        assert_allclose(model.fit(X, y).path_.cv_mean, -search.cv_results_["mean_test_score"], rtol=1e-8)
        assert_allclose(model.coef_ * model.scale_, search.best_estimator_[-1].coef_, atol=1e-8)


def test_held_out_errors_are_accurate_for_nearly_noiseless_targets():
    X, y = make_data(200, noise=1e-8)
    model = riata.RidgeCV([1e-9], cv=4, scoring="neg_mean_squared_error").fit(X, y)
    expected = compute_reference_errors(linear_model.Ridge(solver="svd"), [1e-9], X, y, 4)
    assert -model.best_score_ == pytest.approx(expected.mean(), rel=1e-4, abs=0)
    lasso = riata.LassoCV(alphas=[1e-3, 1e-14], cv=4).fit(X, y)
    assert_allclose(lasso.mse_path_[1], expected[0], rtol=1e-2)


def test_l1_ratio_zero_is_ridge_in_elastic_net_units():
    X, y = make_data(48)
    model = riata.ElasticNetCV(l1_ratio=0, alphas=5, cv=4).fit(X, y)
    assert_allclose(
        model.mse_path_, compute_reference_errors(linear_model.Ridge(), model.alphas_ * 36, X, y, 4)
    )
    assert_path_optimal(model.path_, X, y)


def test_one_standard_error_rule():
    X, y = make_data(ROW_COUNT, noise=2)
    min_rule_model = riata.ElasticNetCV(l1_ratio=[0.2, 1.0], alphas=30).fit(X, y)
    model = riata.ElasticNetCV(l1_ratio=[0.2, 1.0], alphas=30, rule="1se").fit(X, y)
    best_ratio_index = [0.2, 1.0].index(min_rule_model.l1_ratio_)
    errors, grid = min_rule_model.mse_path_[best_ratio_index], min_rule_model.alphas_[best_ratio_index]
    mean, se = errors.mean(axis=1), errors.std(axis=1, ddof=1) / np.sqrt(5)
    assert_allclose([model.path_.alphas, model.path_.cv_mean, model.path_.cv_se], [grid, mean, se])
    assert min_rule_model.alpha_ == model.alpha_min_ == grid[mean.argmin()]
    assert model.alpha_ == min_rule_model.alpha_1se_ == grid[mean <= mean.min() + se[mean.argmin()]].max()
    assert model.alpha_ > min_rule_model.alpha_
    assert_optimal(model, X, y)


def test_one_split_has_no_standard_error():
    X, y = make_data(ROW_COUNT)
    model = riata.LassoCV(alphas=5, cv=[(ROW_INDICES < 30, ROW_INDICES >= 30)]).fit(X, y)
    assert_allclose(
        model.mse_path_, riata.LassoCV(alphas=5, cv=[(range(30), range(30, ROW_COUNT))]).fit(X, y).mse_path_
    )
    assert model.path_.cv_se is None
    assert np.isnan(model.alpha_1se_)
    with pytest.raises(ValueError, match="two splits"):
        model.set_params(rule="1se").fit(X, y)


@pytest.mark.parametrize(
    ("alphas", "edge"),
    [([1e4, 1e5], "smallest"), ([1e-7, 1e-6], "largest"), ([1e-7, 0.3, 1e5], None), ([1.0], None)],
)
def test_alpha_at_edge_reports_grid_endpoint(alphas, edge):
    assert riata.RidgeCV(alphas).fit(*make_data(30, 20, correlation=0)).alpha_at_edge_ == edge


def test_ties_select_largest_alpha_and_first_l1_ratio():
    model = riata.ElasticNetCV(l1_ratio=[0.9, 0.5], alphas=[1e3, 1e5, 1e4]).fit(*make_data())
    assert (model.alpha_, model.l1_ratio_) == (1e5, 0.9)


def test_earlier_splits_are_released_as_later_ones_are_generated():
    references = []

    def generate_splits():
        for fold in range(8):
            assert sum(reference() is not None for reference in references) <= 2
            train = np.flatnonzero(fold != ROW_INDICES % 8)
            references.append(weakref.ref(train))
            yield train, ROW_INDICES[fold::8]

    assert riata.LassoCV(alphas=3, cv=generate_splits()).fit(*make_data(ROW_COUNT)).mse_path_.shape == (3, 8)


@pytest.mark.parametrize(("x_scale", "y_scale"), [(1, 1e-6), (1e6, 1)])
def test_grid_at_l1_ratio_zero_contains_best_alpha_at_any_scale(x_scale, y_scale, rng):
    X = rng.standard_normal((100, 80))
    y = X.sum(axis=1) / 9 + rng.standard_normal(100)
    expected = riata.ElasticNetCV(l1_ratio=0).fit(X, y).alpha_
    assert riata.ElasticNetCV(l1_ratio=0).fit(X * x_scale, y * y_scale).alpha_ == pytest.approx(
        expected * x_scale**2, rel=0.3
    )
