"""`stability` favors no column for its position, honors ``cv``, and converges as ``n_resamples`` grows."""

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
import scipy.sparse as sp
from numpy.testing import assert_allclose, assert_array_equal
from sklearn import config_context, linear_model
from sklearn.base import BaseEstimator
from sklearn.model_selection import KFold
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import riata

FEATURE_NAMES = ["a", "b", "c", "d", "e"]

from_rows_and_moments = pytest.mark.parametrize("row_count", [200, 4000], ids=["rows", "moments"])


def make_duplicated(row_count):
    """Columns 0 and 3 are equal, and column 4 is noise."""
    rng = np.random.default_rng(0)
    X = rng.normal(size=(row_count, 5))
    X[:, 3] = X[:, 0]
    return X, 3 * X[:, 0] + 2 * X[:, 1] - X[:, 2] + 0.1 * rng.normal(size=row_count)


def convert_to_frame(X):
    return pd.DataFrame(X, columns=FEATURE_NAMES)


def run_stability(model, X, y, **options):
    return riata.stability(model, X, y, n_resamples=20, random_state=0, **options)


def assert_duplicates_are_treated_equally(result):
    assert result.frequency[0] == pytest.approx(result.frequency[3], abs=0.1)
    assert_allclose(result.mean, [1.5, 2, -1, 1.5, 0], atol=0.3)


class LassoSubclass(riata.Lasso):
    pass


@from_rows_and_moments
@pytest.mark.parametrize(
    "model",
    [
        riata.Lasso(0.05),
        riata.LassoCV(alphas=10),
        riata.LinearRegression(),
        LassoSubclass(0.05),
        linear_model.Lasso(0.05),
        make_pipeline(riata.Lasso(0.05)),
        make_pipeline(StandardScaler(), riata.Lasso(0.05)),
    ],
    ids=lambda model: type(model).__name__,
)
def test_duplicated_columns_are_selected_equally_often(model, row_count):
    assert_duplicates_are_treated_equally(riata.stability(model, *make_duplicated(row_count), random_state=0))


@from_rows_and_moments
@pytest.mark.parametrize(
    "convert",
    [
        np.asfortranarray,
        np.ndarray.tolist,
        sp.coo_array,
        pd.DataFrame,
        convert_to_frame,
        lambda X: pl.DataFrame(X, schema=FEATURE_NAMES),
        lambda X: pa.table(convert_to_frame(X)),
    ],
)
def test_every_container_matches_array_result(convert, row_count):
    X, y = make_duplicated(row_count)
    result = run_stability(riata.Lasso(0.05), convert(X), y)
    assert_duplicates_are_treated_equally(result)
    assert_allclose(result.coefs[:, 1:3], run_stability(riata.Lasso(0.05), X, y).coefs[:, 1:3])
    assert result.feature_names in (None, FEATURE_NAMES)


@from_rows_and_moments
@pytest.mark.parametrize(
    "convert", [lambda X, names: pd.DataFrame(X, columns=names), lambda X, names: pa.table(list(X.T), names)]
)
def test_duplicated_columns_may_have_same_name(convert, row_count):
    X, y = make_duplicated(row_count)
    result = run_stability(riata.Lasso(0.05), convert(X, list("abcae")), y)
    assert_duplicates_are_treated_equally(result)
    assert result.feature_names == list("abcae")


def test_permuted_moments_keep_precision_of_rows(rng):
    start, duration = 1.7e9 + rng.uniform(0, 3e7, 5000), rng.exponential(3, 5000)
    X, y = np.c_[start, start + duration, rng.normal(size=5000)], duration + rng.normal(size=5000)
    assert_allclose(run_stability(riata.Ridge(), X, y).coefs, np.tile([-1, 1, 0], (20, 1)), atol=0.06)

    fractions = rng.dirichlet(np.ones(4), 5000).astype(np.float32)  # of rank 3 at float32's precision
    y = fractions[:, 0] + 0.01 * rng.normal(size=5000)
    result = run_stability(riata.LinearRegression(), fractions, y)
    assert_allclose(result.coefs, np.tile([0.75, -0.25, -0.25, -0.25], (20, 1)), atol=0.01)


@from_rows_and_moments
def test_complementary_indicators_are_selected_equally_often(row_count, rng):
    indicator = rng.integers(2, size=row_count)
    X, y = np.c_[indicator, 1 - indicator], indicator + 0.1 * rng.normal(size=row_count)
    result = riata.stability(riata.Lasso(0.05), X, y, random_state=0)
    assert_allclose(result.frequency, 0.5, atol=0.15)


@from_rows_and_moments
@pytest.mark.parametrize("is_pipeline", [False, True])
@pytest.mark.parametrize(
    "make_option",
    [
        list,
        np.array,
        pd.Series,
        lambda values: dict(zip(FEATURE_NAMES, values, strict=True)),
        lambda values: pd.Series(values, FEATURE_NAMES)[::-1],
    ],
)
def test_per_column_options_are_permuted_with_columns(make_option, is_pipeline, row_count):
    X, y = make_duplicated(row_count)
    model = riata.Lasso(
        0.05,
        penalty_factor=make_option([2, 1, 1, 1, np.inf]),
        lower_bounds=make_option([-9, -9, -0.25, -9, -9]),
        upper_bounds=make_option([9, 0.5, 9, 9, 9]),
    )
    with config_context(transform_output="pandas"):
        model = make_pipeline(StandardScaler(), model) if is_pipeline else model
        result = run_stability(model, convert_to_frame(X), y)
    assert result.feature_names == FEATURE_NAMES
    assert_array_equal(result.frequency, [0, 1, 1, 1, 0])
    assert_allclose(result.coefs[:, 1:3], np.tile([0.5, -0.25], (20, 1)))


@pytest.mark.usefixtures("routing")
def test_pipeline_gets_routed_weights(rng):
    X, y = make_duplicated(200)
    weights = rng.integers(2, size=200)
    y[weights == 0] = 1e3
    assert_duplicates_are_treated_equally(
        run_stability(make_pipeline(riata.Lasso(0.05)), X, y, sample_weight=weights)
    )


class FirstColumnRegressor(BaseEstimator):
    def fit(self, X, y):
        self.coef_ = np.eye(X.shape[1])[0]
        return self


def test_unknown_estimator_gets_original_column_order():
    assert_array_equal(run_stability(FirstColumnRegressor(), *make_duplicated(200)).frequency, np.eye(5)[0])


class SortedColumnSplitter:
    def split(self, X, y, groups=None):
        assert (np.diff(X[:, 4]) > 0).all()
        return KFold(3).split(X)


def test_custom_splitter_gets_original_column_order():
    X, y = make_duplicated(200)
    X[:, 4].sort()
    assert_duplicates_are_treated_equally(run_stability(riata.LassoCV(cv=SortedColumnSplitter()), X, y))


@from_rows_and_moments
def test_errors_name_original_column(row_count):
    X, y = make_duplicated(row_count)
    for column in range(5):
        invalid_X = np.where(np.arange(5) == column, np.nan, X)
        with pytest.raises(ValueError, match=f"NaN in column {column}"):
            run_stability(make_pipeline(riata.Lasso()), invalid_X, y)
        with pytest.raises(ValueError, match=f"column {column}, penalty_factor is negative"):
            run_stability(riata.Lasso(penalty_factor=-np.eye(5)[column]), X, y)


def test_contiguous_folds_do_not_leak_between_adjacent_rows(rng):
    # 40 subjects of 50 adjacent rows. Shuffled folds reward a model that memorizes the subjects.
    X = rng.normal(size=(40, 30)).repeat(50, axis=0) + 0.1 * rng.normal(size=(2000, 30))
    y = X[:, 0] + rng.normal(size=40).repeat(50)

    def count_selected(model):
        return run_stability(model, X, y).frequency.sum()

    expected = count_selected(make_pipeline(riata.LassoCV(alphas=20)))  # a pipeline is refitted on rows
    assert count_selected(riata.LassoCV(alphas=20)) == pytest.approx(expected, abs=2)
    assert count_selected(riata.LassoCV(alphas=20, cv=KFold(5, shuffle=True, random_state=0))) > expected + 10


def test_standard_deviations_converge_with_more_resamples(rng):
    X, y = rng.normal(size=(4000, 20)), rng.normal(size=4000)
    result = riata.stability(riata.LinearRegression(), X, y, n_resamples=1000, random_state=0)
    # One grouping of the rows would leave an error of 13%.
    assert np.std(result.std * np.sqrt(4000)) < 0.08


@from_rows_and_moments
def test_feature_groups_are_permuted_with_columns(row_count):
    result = run_stability(
        riata.Lasso(0.3, feature_groups=[None, "a", None, None, "a"]), *make_duplicated(row_count)
    )
    assert_array_equal(result.frequency[[1, 4]], 1)
