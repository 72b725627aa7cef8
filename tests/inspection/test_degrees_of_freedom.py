"""`effective_df` against textbook values, the dense hat matrix, and the divergence of the fitted values."""

import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
from sample_data import make_data
from sample_tables import make_table
from sklearn import linear_model
from sklearn.base import clone
from sklearn.exceptions import NotFittedError
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import PolynomialFeatures, StandardScaler

import riata
from riata._diagnostics import dense_trace


def compute_divergence(model, X, y, weights=None, step=1e-6):
    """The definition: the sum over rows of d(fitted value)/d(y), by finite differences."""
    fitted = clone(model).fit(X, y, weights).predict(X)
    perturbed = [clone(model).fit(X, y + step * row, weights).predict(X) for row in np.eye(len(y))]
    return np.trace(perturbed - fitted) / step


@pytest.mark.parametrize(("alpha", "df"), [(0, 20), (1, 19.748), (10, 17.799), (100, 9.513), (1000, 1.807)])
def test_ridge_has_textbook_values(alpha, df):
    X = np.random.default_rng(1).normal(size=(100, 20))
    y = X[:, 0]
    no_intercept_model = riata.Ridge(alpha, fit_intercept=False)
    assert riata.effective_df(no_intercept_model.fit(X, y), X) == pytest.approx(df, abs=5e-4)
    centered = X - X.mean(axis=0)
    expected = 1 + riata.effective_df(no_intercept_model.fit(centered, y), centered)
    assert riata.effective_df(riata.Ridge(alpha).fit(X, y), X) == pytest.approx(expected)


@pytest.mark.parametrize("storage", [np.asarray, sp.csr_array, sp.csc_array])
@pytest.mark.parametrize("p", [8, 70], ids=["tall", "wide"])
@pytest.mark.parametrize(
    "model",
    [
        riata.LinearRegression(),
        riata.Ridge(5.0),
        riata.Ridge(5.0, positive=True),
        riata.Lasso(0.1),
        riata.Lasso(0.1, fit_intercept=False),
        riata.Lasso(100.0),
        riata.ElasticNet(0.2),
        riata.ElasticNet(0.2, relax=0.3),
        riata.ElasticNet(0.2, l1_ratio=0),
        riata.ElasticNet(0.1, standardize=True, lower_bounds=-0.4, upper_bounds=0.3),
    ],
    ids=repr,
)
def test_effective_df_equals_divergence_of_fitted_values(model, p, storage, rng):
    X, y = make_data(30, p)
    weights = rng.integers(0, 4, len(y))
    df = riata.effective_df(clone(model).fit(storage(X), y, weights), storage(X), weights)
    assert df == pytest.approx(compute_divergence(model, X, y, weights), abs=1e-4)


@pytest.mark.parametrize("estimator_class", [riata.Ridge, riata.ElasticNet, riata.Lasso])
def test_unpenalized_and_excluded_features(estimator_class):
    X, y = make_data(30, 5)
    model = estimator_class(0.3, penalty_factor=[np.inf, 1, 3, 0.5, 0])
    assert riata.effective_df(model.fit(X, y), X) == pytest.approx(compute_divergence(model, X, y), abs=1e-4)


def test_effective_df_without_l2_term_is_rank_at_any_scale():
    X, y = make_data(50, 4)
    X = np.column_stack([X * [1e8, 1, 1, 1e-6], X[:, 1], np.full(50, 0.7)])
    for model in [riata.LinearRegression(), riata.Ridge(0), riata.Lasso(1e-3, standardize=True)]:
        assert riata.effective_df(model.fit(X, y), X) == pytest.approx(5)


def test_float32_coefficient_on_its_bound_does_not_count():
    X, y = make_data(50, 1)
    model = riata.Lasso(0.01, upper_bounds=0.1).fit(X.astype(np.float32), y)
    assert model.coef_[0] == np.float32(0.1)
    assert riata.effective_df(model, X) == 1


@pytest.mark.parametrize(
    ("cv_model", "make_equivalent"),
    [
        (riata.RidgeCV("auto"), lambda model: riata.Ridge(model.alpha_)),
        (riata.LassoCV(), lambda model: riata.Lasso(model.alpha_)),
        (riata.ElasticNetCV(l1_ratio=[0.2, 0.7]), lambda m: riata.ElasticNet(m.alpha_, l1_ratio=m.l1_ratio_)),
    ],
)
def test_cv_model_has_effective_df_of_selected_model(cv_model, make_equivalent):
    X, y = make_data(30)
    cv_model.fit(X, y)
    assert riata.effective_df(cv_model, X) == pytest.approx(
        compute_divergence(make_equivalent(cv_model), X, y), abs=1e-4
    )


def test_effective_df_is_computed_per_target():
    X, Y = make_data(30, target_count=2)
    Y[:, 1] *= 0.2
    ridge = [compute_divergence(riata.Ridge(alpha), X, y) for alpha, y in zip([1, 50], Y.T, strict=True)]
    assert riata.effective_df(riata.Ridge([1, 50]).fit(X, Y), X) == pytest.approx(ridge, abs=1e-4)
    lasso = riata.Lasso(0.1).fit(X, Y)
    assert riata.effective_df(lasso, X) == pytest.approx(1 + np.count_nonzero(lasso.coef_, axis=1))


def test_frames_are_matched_by_name():
    X, y = make_data(30, 3)
    frame = pd.DataFrame(X, columns=["a", "b", "c"])
    model = riata.Ridge(9.0, penalty_factor={"b": 0}).fit(frame, y)
    expected = compute_divergence(riata.Ridge(9.0, penalty_factor=[1, 0, 1]), X, y)
    assert riata.effective_df(model, frame) == pytest.approx(expected, abs=1e-4)
    with pytest.raises(ValueError, match="same order"):
        riata.effective_df(model, frame[["b", "a", "c"]])
    with pytest.raises(ValueError, match="NaN in column 'c'"):
        riata.effective_df(model, frame.assign(c=np.nan))


def test_unsupported_inputs_are_rejected():
    X, Y = make_data(target_count=2)
    with pytest.raises(NotFittedError):
        riata.effective_df(riata.Ridge(), X)
    with pytest.raises(TypeError, match="riata estimator"):
        riata.effective_df(linear_model.Ridge().fit(X, Y), X)
    with pytest.raises(TypeError, match="couples"):
        riata.effective_df(riata.MultiTaskLasso(0.1).fit(X, Y), X)
    with pytest.raises(ValueError, match="expecting 8 features"):
        riata.effective_df(riata.Ridge().fit(X, Y), X[:, :3])


def test_least_squares_counts_columns_below_gram_matrix_precision(rng):
    x = rng.random(100_000)
    X = x[:, None] ** np.arange(1, 13)
    assert riata.effective_df(riata.LinearRegression().fit(X, x), X) == 13


def test_pipeline_has_effective_df_of_its_estimator_on_transformed_data():
    X, y = make_data(30, 3)
    model = make_pipeline(
        PolynomialFeatures(2), "passthrough", make_pipeline(StandardScaler(), riata.Ridge(5.0))
    )
    transformed = StandardScaler().fit_transform(PolynomialFeatures(2).fit_transform(X))
    expected = compute_divergence(riata.Ridge(5.0), transformed, y)
    assert riata.effective_df(model.fit(X, y), X) == pytest.approx(expected, abs=1e-4)


@pytest.mark.parametrize("fit_intercept", [True, False])
@pytest.mark.parametrize(
    "model",
    [
        riata.LinearRegression(),
        riata.Ridge(5.0, standardize=True),
        riata.ElasticNet(0.05, penalty_factor={"floor": 0}),
    ],
    ids=repr,
)
def test_categorical_columns_from_rows_or_moments(model, fit_intercept, rng):
    X, y = make_table(30)
    weights = rng.uniform(0.5, 2, len(y))
    model = clone(model).set_params(fit_intercept=fit_intercept).fit(X, y, weights)
    df = riata.effective_df(model, X, weights)
    assert df == pytest.approx(compute_divergence(model, X, y, weights), abs=1e-4)
    assert riata.effective_df(model, riata.Moments.from_data(X, y, weights)) == pytest.approx(df)


@pytest.mark.parametrize("fit_intercept", [True, False])
@pytest.mark.parametrize("l1_ratio", [1, 0.5])
def test_group_penalty_from_rows_or_moments(l1_ratio, fit_intercept, rng):
    X, y = make_table(30)
    weights = rng.uniform(0.5, 2, len(y))
    options = {"feature_groups": "categorical", "standardize": True, "tol": 1e-14}
    model = riata.ElasticNet(0.05, l1_ratio=l1_ratio, fit_intercept=fit_intercept, **options)
    df = riata.effective_df(model.fit(X, y, weights), X, weights)
    assert df == pytest.approx(compute_divergence(model, X, y, weights, step=1e-4), abs=1e-2)
    assert riata.effective_df(model, riata.Moments.from_data(X, y, weights)) == pytest.approx(df)


def test_dense_trace_is_summed_over_row_blocks_and_limited(monkeypatch):
    X, y = make_data(30)
    model = riata.Lasso(0.05, feature_groups=np.arange(8) // 2).fit(X, y)
    expected = riata.effective_df(model, X)
    monkeypatch.setattr(dense_trace, "BLOCK_VALUE_COUNT", 70)
    assert riata.effective_df(model, sp.coo_array(X)) == pytest.approx(expected)
    monkeypatch.setattr(dense_trace, "MAX_VARIABLE_COUNT", 3)
    with pytest.raises(ValueError, match="up to 3 active coefficients"):
        riata.effective_df(model, X)


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"l1_ratio": 0.6, "standardize": True},
        {"l1_ratio": 0.9, "feature_groups": "categorical", "tol": 1e-13},
    ],
    ids=str,
)
def test_poisson_equals_divergence_of_fitted_means(options, rng):
    X, signal = make_table(30)
    y, weights, offset, step = np.exp(signal), rng.uniform(0.5, 2, 30), rng.normal(0, 0.3, 30), 1e-4
    model = riata.PoissonRegressor(alpha=0.05, **options)

    def fit_means(y):
        return model.fit(X, y, weights, offset=offset).predict(X, offset=offset)

    divergence = np.trace([fit_means(y + step * row) for row in np.eye(30)] - fit_means(y)) / step
    assert riata.effective_df(model, X, weights, offset=offset) == pytest.approx(divergence, abs=1e-2)
    with pytest.raises(ValueError, match="requires offset"):
        riata.effective_df(model, X, weights)


@pytest.mark.parametrize(("power", "link"), [(2, "log"), (1.5, "log"), (0, "log"), (1, "identity")])
def test_tweedie_uses_fisher_information(power, link):
    X, signal = make_data(p=3)
    model = riata.TweedieRegressor(power=power, link=link, alpha=0.3).fit(X, 20 + signal)
    means, design = model.predict(X), np.c_[np.ones(len(X)), X]
    derivatives = means if link == "log" else 1
    information = design.T * (derivatives**2 / means**power) @ design / len(X)
    expected = np.trace(np.linalg.solve(information + np.diag([0, 0.3, 0.3, 0.3]), information))
    assert riata.effective_df(model, X) == pytest.approx(expected)


@pytest.mark.parametrize(
    ("class_count", "options"),
    [
        (2, {}),
        (2, {"l1_ratio": 1, "feature_groups": [0, 0, 1]}),
        (3, {}),
        (3, {"l1_ratio": 0.7}),
        (3, {"l1_ratio": 1}),
    ],
    ids=str,
)
def test_logistic_equals_divergence_of_fitted_probabilities(options, class_count, rng):
    # Each point has a row for each class, whose weight is a label that can be perturbed.
    X, y = make_data(8, 3)[0].repeat(class_count, axis=0), np.tile(range(class_count), 8)
    weights, step = rng.exponential(5, len(y)), 1e-3
    model = riata.LogisticRegression(alpha=0.8, tol=1e-13, **options)

    def fit_probabilities(weights):
        return model.fit(X, y, weights).predict_proba(X)[np.arange(len(y)), y]

    perturbed = [fit_probabilities(weights + step * row) for row in np.eye(len(y))]
    divergence = np.diagonal(perturbed - fit_probabilities(weights)) / step
    df = riata.effective_df(model, X, weights)
    totals = weights.reshape(-1, class_count).sum(axis=1).repeat(class_count)
    assert df == pytest.approx(divergence @ totals, abs=1e-2)


@pytest.mark.parametrize("estimator_class", [riata.LogisticRegression, riata.RidgeClassifier])
def test_class_weights_require_labels(estimator_class):
    X, signal = make_data()
    y = np.where(signal > 2, "a", "b")
    weights = np.where(y == "a", 5.0, 1.0)
    expected = riata.effective_df(estimator_class(alpha=9).fit(X, y, weights), X, weights)
    model = estimator_class(alpha=9, class_weight={"a": 5}).fit(X, y)
    assert model.summary(X, y=y).effective_df == pytest.approx(expected)
    with pytest.raises(ValueError, match="training labels as y"):
        riata.effective_df(model, X)
