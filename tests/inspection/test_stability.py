"""`stability`: each resample is a fit to half of the rows, whether from rows or from moments."""

import pickle

import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
from numpy.testing import assert_allclose, assert_array_equal
from sample_data import make_data
from sample_tables import MODEL_CASES, fit_model_case, make_table, make_target
from sklearn import config_context, linear_model
from sklearn.compose import make_column_transformer
from sklearn.feature_selection import SelectKBest, f_regression
from sklearn.model_selection import GroupKFold, TimeSeriesSplit
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer, OneHotEncoder, StandardScaler
from sklearn.tree import DecisionTreeRegressor

import riata

SMALL_ROW_COUNT, LARGE_ROW_COUNT = 200, 4_000


@pytest.mark.parametrize("n", [SMALL_ROW_COUNT, LARGE_ROW_COUNT])
def test_each_resample_has_half_of_rows(n):
    # With x = y = 1 on m rows, ridge gives m / (m + alpha).
    ones = np.ones((n, 1))
    slopes = riata.stability(riata.Ridge(n, fit_intercept=False), ones, ones[:, 0], random_state=0).coefs
    row_counts = n * slopes / (1 - slopes)
    assert_allclose(row_counts, row_counts.round(), atol=1e-6)
    assert_allclose(row_counts, n / 2, rtol=0.06)
    assert row_counts.mean() == pytest.approx(n / 2, rel=0.01)


@pytest.mark.parametrize("n", [SMALL_ROW_COUNT, LARGE_ROW_COUNT])
def test_least_squares_varies_by_its_standard_error(n):
    # The deviation of a half-sample's fit from the full fit equals the full fit's standard error.
    X, y = make_data(n, 20, noise=1.0)
    result = riata.stability(riata.LinearRegression(), X, y, n_resamples=300, random_state=0)
    standard_errors = np.sqrt(np.diag(np.linalg.inv(np.cov(X.T) * (n - 1))))
    assert np.mean(result.std / standard_errors) == pytest.approx(1, abs=0.15)
    assert (abs(result.mean - linear_model.LinearRegression().fit(X, y).coef_) < standard_errors / 2).all()


@pytest.mark.parametrize("storage", [np.asarray, sp.csc_array, pd.DataFrame, np.ndarray.tolist])
def test_refits_equal_those_of_scikit_learn(storage, rng):
    X, y = make_data(SMALL_ROW_COUNT)
    options = {"n_resamples": 5, "random_state": 1, "sample_weight": rng.integers(0, 3, SMALL_ROW_COUNT)}
    actual = riata.stability(riata.Lasso(0.05), storage(X), y, **options)
    expected = riata.stability(linear_model.Lasso(0.05, tol=1e-14, max_iter=100_000), X, y, **options)
    assert_allclose(actual.coefs, expected.coefs, atol=1e-9)


@pytest.mark.parametrize("storage", [np.asarray, sp.csr_array, pd.DataFrame])
def test_grouped_moments_select_as_often_as_refits(storage, rng):
    X, y = make_data(LARGE_ROW_COUNT, 30, noise=2.0)
    weights = rng.integers(0, 3, LARGE_ROW_COUNT)
    y[weights == 0] = 1e3
    options = {"n_resamples": 200, "random_state": 0, "sample_weight": weights}
    grouped = riata.stability(riata.Lasso(0.03), storage(X), y, **options)
    refitted = riata.stability(linear_model.Lasso(0.03), X, y, **options)
    assert_array_equal(grouped.frequency[:4], 1)
    assert 0.1 < refitted.frequency[4:].mean() < 0.9
    assert abs(grouped.frequency - refitted.frequency).mean() < 0.06


def test_every_estimator_reads_tall_data_once(estimator, data, monkeypatch):
    X, y = make_data(LARGE_ROW_COUNT, target_count=2 if data[1].ndim == 2 else None)
    if isinstance(estimator, riata.RidgeCV):
        estimator.set_params(cv=4)
    full_coef = pickle.loads(pickle.dumps(estimator)).fit(X, y).coef_
    monkeypatch.setattr(type(estimator), "fit", lambda *_: pytest.fail("refitted on the rows"))
    result = riata.stability(estimator, X, y, n_resamples=10, random_state=0)
    assert_allclose(result.mean, full_coef, atol=0.03)
    assert not hasattr(estimator, "coef_")


class NegatedTargetLasso(riata.Lasso):
    def fit(self, X, y):
        return super().fit(X, -y)


@pytest.mark.parametrize(
    "model", [riata.RidgeCV(), riata.LassoCV(cv=TimeSeriesSplit(3)), NegatedTargetLasso(0.05)]
)
def test_model_that_requires_rows_is_refitted_on_rows(model):
    X, y = make_data(LARGE_ROW_COUNT)
    result = riata.stability(model, X, y, n_resamples=10, random_state=0)
    assert_allclose(result.mean, model.fit(X, y).coef_, atol=0.03)


@pytest.mark.parametrize("n", [SMALL_ROW_COUNT, LARGE_ROW_COUNT])
@pytest.mark.parametrize("seed", [int, np.random.RandomState, np.random.default_rng])
def test_random_state_determines_result(seed, n):
    X, y = make_data(n)
    first, repeated, other = (
        riata.stability(riata.Lasso(0.05), X, y, n_resamples=3, random_state=seed(k)).coefs for k in (1, 1, 2)
    )
    assert_array_equal(first, repeated)
    assert not np.allclose(first, other)


def test_pipeline_reports_transformed_feature_names(rng):
    X = pd.DataFrame(
        {"size": rng.normal(size=SMALL_ROW_COUNT), "kind": rng.choice(["a", "b", "c"], SMALL_ROW_COUNT)}
    )
    y = 2 * X["size"] + 3 * (X["kind"] == "c") + 0.1 * rng.normal(size=SMALL_ROW_COUNT)
    encoder = make_column_transformer(
        (StandardScaler(), ["size"]), (OneHotEncoder(), ["kind"]), verbose_feature_names_out=False
    )
    result = riata.stability(make_pipeline(encoder, riata.Lasso(0.1)), X, y, n_resamples=5, random_state=0)
    assert result.feature_names == ["size", "kind_a", "kind_b", "kind_c"]
    assert_array_equal(result.frequency, [1, 0, 0, 1])


@pytest.mark.parametrize("backend", ["pandas", "polars", "pyarrow"])
def test_summary_statistics_and_repr(backend):
    coefs = np.array([[[0.0, 1.0], [2.0, 0.0]], [[3.0, 1.0], [-2.0, 0.0]]])
    result = pickle.loads(pickle.dumps(riata.Stability(coefs=coefs, feature_names=["a", "b"])))
    table = result.to_frame(backend)
    assert np.asarray(table["target"]).tolist() == [0, 0, 1, 1]
    assert np.asarray(table["feature"]).tolist() == ["a", "b", "a", "b"]
    assert_allclose(table["frequency"], [0.5, 1, 1, 0])
    assert_allclose(table["mean"], [1.5, 1, 0, 0])
    assert_allclose(table["std"], np.sqrt([4.5, 0, 8, 0]))
    rows = [line.split()[:3] for line in repr(result).splitlines()[1:]]
    assert rows[0] == ["target", "feature", "frequency"]
    assert rows[1:] == [["0", "b", "1"], ["1", "a", "1"], ["0", "a", "0.5"], ["1", "b", "0"]]


@pytest.mark.parametrize("n", [SMALL_ROW_COUNT, LARGE_ROW_COUNT])
def test_invalid_data_is_reported(n):
    X, y = make_data(n, 2)
    frame = pd.DataFrame(X, columns=["a", "b"])
    frame.loc[7, "b"] = np.nan
    with pytest.raises(ValueError, match="NaN in column 'b'"):
        riata.stability(riata.Lasso(), frame, y, random_state=0)
    for model in (riata.Lasso(), linear_model.Lasso()):
        with pytest.raises(ValueError, match="inconsistent numbers of samples"):
            riata.stability(model, X, y[1:])


def test_unsupported_inputs_are_rejected():
    X, y = make_data()
    with pytest.raises(ValueError, match="n_resamples"):
        riata.stability(riata.Lasso(), X, y, n_resamples=1)
    with pytest.raises(ValueError, match="at least 2 rows"):
        riata.stability(riata.Lasso(), X[:1], y[:1])
    with pytest.raises(TypeError, match="has no coef_"):
        riata.stability(DecisionTreeRegressor(), X, y)
    unnamed_pipeline = make_pipeline(FunctionTransformer(lambda X: X[:, X[0] > 1]), riata.Lasso())
    with pytest.raises(ValueError, match="different features"):
        riata.stability(unnamed_pipeline, X, y, n_resamples=5, random_state=0)
    with pytest.raises(ValueError, match="at least 2 distinct groups"):
        riata.stability(riata.Lasso(), X, y, groups=np.zeros(len(y)))
    with pytest.raises(ValueError, match="inconsistent numbers of samples"):
        riata.stability(riata.Lasso(), X, y, groups=[0, 1])
    with pytest.raises(TypeError, match="alphas requires"):
        riata.stability(riata.LinearRegression(), X, y, alphas=[1.0])


@pytest.mark.filterwarnings("error")
def test_data_too_ill_conditioned_for_moments_is_resampled_by_rows(rng):
    years = rng.uniform(2000, 2024, 1500)
    X, y = years[:, None] ** np.arange(1, 5), ((years - 2012) / 12) ** 4 + 0.01 * rng.standard_normal(1500)
    result = riata.stability(riata.LinearRegression(), X, y, n_resamples=10, random_state=0)
    np.testing.assert_allclose(result.mean, riata.LinearRegression().fit(X, y).coef_, rtol=0.05)


def make_rare_level_data(row_count):
    """The level "b" has one row, and only "size" and the level "c" affect y."""
    rng = np.random.default_rng(0)
    kinds = ["b", *rng.choice(["a", "c", "d"], row_count - 1)]
    X = pd.DataFrame({"kind": pd.Categorical(kinds), "size": rng.normal(0, 5, row_count)})
    return X, (0.4 * X["size"] + 3 * (X["kind"] == "c") + 0.1 * rng.normal(size=row_count)).to_numpy()


@pytest.mark.parametrize("n", [SMALL_ROW_COUNT, LARGE_ROW_COUNT])
@pytest.mark.parametrize("penalty_factor", [{"kind=b": 0}, [1, 0, 1, 1, 1]], ids=["by_name", "by_position"])
def test_categorical_column_equals_its_one_hot_encoding(n, penalty_factor):
    X, y = make_rare_level_data(n)
    one_hot = pd.concat([pd.get_dummies(X[["kind"]], prefix_sep="="), X["size"]], axis=1)
    model, options = (
        riata.ElasticNet(0.05, penalty_factor=penalty_factor),
        {"n_resamples": 20, "random_state": 0},
    )
    actual, expected = (riata.stability(model, each, y, **options) for each in (X, one_hot))
    assert actual.feature_names == expected.feature_names
    assert 0 < actual.frequency[1] < 1
    assert_allclose(actual.coefs, expected.coefs, atol=1e-9)
    assert_allclose(actual.scale, expected.scale)


def test_categorical_column_is_selected_by_index_in_any_column_order():
    X, y = make_rare_level_data(SMALL_ROW_COUNT)
    model = riata.Lasso(0.1, categorical_features=[0], penalty_factor=[1, np.inf])
    result = riata.stability(model, X.to_numpy(), y, n_resamples=6, random_state=0)
    assert result.feature_names == ["x0=a", "x0=b", "x0=c", "x0=d", "x1"]
    assert result.frequency[[2, 4]].tolist() == [1, 0]


@pytest.mark.parametrize(
    ("steps", "prefix"),
    [
        (
            [
                make_column_transformer(
                    (OneHotEncoder(), [0]), remainder="passthrough", verbose_feature_names_out=False
                )
            ],
            "kind_",
        ),
        ([FunctionTransformer()], "kind="),
    ],
    ids=["encoder", "native"],
)
def test_pipeline_aligns_level_that_half_sample_lacks(steps, prefix):
    X, y = make_rare_level_data(SMALL_ROW_COUNT)
    options = {
        "n_resamples": 10,
        "random_state": 0,
        "sample_weight": np.linspace(1, 2, len(y)),
        "alphas": [1e-3],
    }
    actual = riata.stability(make_pipeline(*steps, make_pipeline(riata.Ridge())), X, y, **options)
    expected = riata.stability(riata.Ridge(), X, y, **options)
    assert actual.feature_names == [prefix + level for level in "abcd"] + ["size"]
    assert_allclose(actual.coefs, expected.coefs, atol=1e-9)
    assert_allclose(actual.scale, expected.scale)
    assert_array_equal(actual.path_frequency[0], actual.frequency)


def test_feature_that_selector_drops_is_not_selected(rng):
    X, y = make_data()
    model = make_pipeline(SelectKBest(f_regression, k=2), riata.Ridge())
    result = riata.stability(model, X, rng.normal(size=len(y)), n_resamples=20, random_state=0)
    assert len(result.feature_names) > 2
    assert_array_equal(np.count_nonzero(result.coefs, axis=1), 2)


@pytest.mark.parametrize("n", [SMALL_ROW_COUNT, LARGE_ROW_COUNT])
@pytest.mark.parametrize("model", [riata.LinearRegression(), linear_model.LinearRegression()])
def test_standardized_coefficients_do_not_depend_on_units(model, n):
    X, y = make_data(n, 3)
    units = np.array([1e-2, 1, 1e2])
    actual, expected = (
        riata.stability(model, each, y, n_resamples=20, random_state=0) for each in (X * units, X)
    )
    assert_allclose(actual.standardized_coefs, expected.standardized_coefs, rtol=1e-6)
    assert_allclose(actual.scale, X.std(axis=0) * units, rtol=0.05)
    assert_allclose(actual.to_frame()["standardized_std"], actual.standardized_coefs.std(axis=0, ddof=1))


@pytest.mark.parametrize(("n", "target_count"), [(SMALL_ROW_COUNT, 2), (LARGE_ROW_COUNT, None)])
def test_path_frequency_equals_frequency_at_each_alpha(n, target_count):
    X, y = make_data(n, target_count=target_count, noise=3.0)
    options = {"n_resamples": 8, "random_state": 0}
    result = riata.stability(riata.Lasso(), X, y, alphas=[0.02, 9, 0.2], **options)
    assert result.alphas.tolist() == [9, 0.2, 0.02]
    expected = [riata.stability(riata.Lasso(alpha), X, y, **options).frequency for alpha in result.alphas]
    assert_array_equal(result.path_frequency, expected)


def test_path_frequency_of_cv_estimator_equals_that_of_single_alpha_estimator():
    X, y = make_data(SMALL_ROW_COUNT, noise=3.0)
    options = {"n_resamples": 5, "random_state": 0, "alphas": [0.5, 0.1]}
    actual, expected = (riata.stability(model, X, y, **options) for model in (riata.LassoCV(), riata.Lasso()))
    assert_array_equal(actual.path_frequency, expected.path_frequency)


def test_groups_are_resampled_whole():
    # The coefficient of a group's indicator is m / (m + 1) if m of its rows are sampled.
    groups = np.tile(list("abcdef"), 1_000)
    X = (groups[:, None] == np.unique(groups)).astype(float)
    model = riata.Ridge(fit_intercept=False)
    result = riata.stability(model, X, np.ones(len(X)), groups=groups, n_resamples=10, random_state=0)
    assert_allclose(np.sort(result.coefs), np.tile([0, 0, 0, *[1_000 / 1_001] * 3], (10, 1)))
    assert result.frequency.min() > 0


@pytest.mark.parametrize("cv", [3, GroupKFold(3)])
@pytest.mark.parametrize("is_pipeline", [False, True])
@pytest.mark.parametrize("is_routed", [False, True])
def test_groups_reach_group_splitter(cv, is_pipeline, is_routed):
    X, y = make_data(SMALL_ROW_COUNT)
    model = riata.LassoCV(cv=cv, alphas=10)
    model = make_pipeline(FunctionTransformer(), model) if is_pipeline else model
    with config_context(enable_metadata_routing=is_routed):
        result = riata.stability(model, X, y, groups=np.arange(len(y)) % 10, n_resamples=3, random_state=0)
    assert_array_equal(result.frequency[:4], 1)


def test_half_samples_of_classifier_keep_every_class():
    X, signal = make_data(SMALL_ROW_COUNT)
    y = np.where(signal > 2, "high", "low").astype(object)
    y[0] = "rare"
    result = riata.stability(linear_model.RidgeClassifier(), X, y, n_resamples=10, random_state=0)
    assert result.to_frame()["class"].tolist() == np.repeat(["high", "low", "rare"], 8).tolist()
    with pytest.raises(ValueError, match="lack a class"):
        riata.stability(linear_model.RidgeClassifier(), X, y, groups=np.arange(len(y)) % 4, random_state=0)


def test_glm_gets_offset_of_its_rows(rng):
    X, offset = rng.normal(size=(SMALL_ROW_COUNT, 2)), rng.normal(size=SMALL_ROW_COUNT)
    y = np.exp(X @ [0.5, -1] + offset)
    result = riata.stability(
        riata.PoissonRegressor(alpha=0), X, y, offset=offset, n_resamples=3, random_state=0
    )
    assert_allclose(result.coefs, [[0.5, -1]] * 3, atol=1e-6)


@pytest.mark.parametrize("case", MODEL_CASES)
def test_every_model_with_levels_and_alphas(case):
    X, signal = make_table()
    model, class_count = MODEL_CASES[case]
    fitted, alphas = fit_model_case(case, X, signal), None if case == "LinearRegression" else [0.1, 0.01]
    y = make_target(model, signal, class_count)
    result = riata.stability(model, X, y, n_resamples=2, alphas=alphas, random_state=0)
    assert result.feature_names == fitted.coef_names_.tolist()
    assert result.mean.shape == fitted.coef_.shape
    assert alphas is None or result.path_frequency[-1, ..., 0].max() == 1
    assert_allclose(result.scale, fitted._feature_sd, rtol=0.2)
