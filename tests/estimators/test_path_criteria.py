"""The degrees of freedom and information criteria of a `Path`, and its predictions between grid points."""

import pickle
from pathlib import Path

import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
from numpy.testing import assert_allclose
from sample_data import make_data
from scipy.stats import bernoulli, norm, poisson

import riata

pytestmark = pytest.mark.filterwarnings("error")


@pytest.mark.parametrize("l1_ratio", [0, 0.3, 1])
@pytest.mark.parametrize("shape", [(60, 8), (20, 50)], ids=["tall", "wide"])
@pytest.mark.parametrize(
    "options",
    [{}, {"fit_intercept": False}, {"standardize": True, "upper_bounds": 0.8}, {"penalty_factor": "graded"}],
    ids=str,
)
def test_df_is_sum_of_derivatives_of_fitted_values(l1_ratio, shape, options):
    X, y = make_data(*shape)
    if "penalty_factor" in options:
        options = {"penalty_factor": np.arange(shape[1]) / 4}
    options = options | {"l1_ratio": l1_ratio, "alphas": [30.0, 0.5, 0.05]}
    path, step = riata.fit_path(sp.csc_array(X), y, **options), 1e-5
    perturbed = riata.fit_path(X, y[:, None] + step * np.eye(len(y)), **options).predict(X)
    derivatives = (np.einsum("iia->ia", perturbed) - path.predict(X)) / step
    assert_allclose(path.df, derivatives.sum(axis=0), atol=1e-3)


@pytest.mark.parametrize("l1_ratio", [0.5, 1])
def test_df_of_relaxed_path_equals_effective_df(l1_ratio):
    X, y = make_data()
    model = riata.ElasticNetCV(l1_ratio=l1_ratio, alphas=[0.2], relax=0.3).fit(X, y)
    assert model.path_.df[0] == pytest.approx(riata.effective_df(model, X))


def test_df_counts_duplicate_columns_once():
    X, y = make_data()
    path = riata.fit_path(np.c_[X, X], y, alphas=10)
    assert_allclose(path.df, riata.fit_path(X, y, alphas=10).df)
    assert riata.fit_path(np.c_[X, X], y, l1_ratio=0, alphas=[1.0, 0.0]).df[-1] == X.shape[1] + 1


@pytest.mark.parametrize("l1_ratio", [0, 1])
def test_criteria_are_penalized_gaussian_log_likelihoods(l1_ratio):
    X, Y = make_data(target_count=2)
    path = riata.fit_path(X, Y, l1_ratio=l1_ratio, alphas=7)
    residuals = Y[..., None] - path.predict(X)
    log_likelihoods = norm.logpdf(residuals, scale=residuals.std(axis=0)).sum(axis=0)
    assert_allclose(path.aic, -2 * log_likelihoods + 2 * path.df, rtol=1e-8)
    assert_allclose(path.bic, -2 * log_likelihoods + np.log(len(X)) * path.df, rtol=1e-8)
    assert_allclose(pickle.loads(pickle.dumps(path)).bic, path.bic)


def test_integer_weights_equal_repeated_rows():
    (X, y), counts = make_data(), np.arange(60) % 3
    repeated = riata.fit_path(X.repeat(counts, axis=0), y.repeat(counts), l1_ratio=0.5, alphas=5)
    assert_allclose(riata.fit_path(X, y, l1_ratio=0.5, alphas=5, sample_weight=counts).bic, repeated.bic)


def test_criteria_without_df_raise():
    path = riata.MultiTaskLassoCV(alphas=3).fit(*make_data(target_count=2)).path_
    assert path.df is None
    with pytest.raises(ValueError, match="require the degrees of freedom"):
        _ = path.aic


def test_path_of_earlier_release_interpolates_and_says_what_it_lacks():
    path = pickle.loads((Path(__file__).parents[1] / "fixtures" / "e495971" / "path.pickle").read_bytes())
    X = pd.DataFrame(np.eye(len(path.scale)), columns=path.feature_names)
    assert_allclose(path.predict(X, alpha=path.alphas[2]), path.predict(X)[:, 2])
    with pytest.raises(ValueError, match="earlier version"):
        _ = path.bic


@pytest.mark.parametrize("target_count", [None, 2])
def test_interpolation_is_exact_while_lasso_support_is_constant(target_count):
    X, y = make_data(target_count=target_count)
    path = riata.fit_path(X, y, alphas=200)
    is_constant = np.atleast_2d(np.diff(path.n_nonzero) == 0).all(axis=0)
    alphas = (0.3 * path.alphas[:-1] + 0.7 * path.alphas[1:])[is_constant][::-30]
    expected = np.stack([riata.Lasso(alpha).fit(X, y).predict(X) for alpha in alphas], axis=-1)
    assert_allclose(path.predict(X, alphas), expected, atol=1e-9)
    assert_allclose(path.predict(X, alpha=alphas[1]), expected[..., 1], atol=1e-9)
    assert_allclose(path.predict(X, path.alphas[[0, -1]]), path.predict(X)[..., [0, -1]], atol=1e-12)


def test_interpolation_on_dask():
    X, y = make_data()
    path = riata.fit_path(X, y, alphas=[1.0, 0.1])
    for lazy in (da.from_array(X, (25, -1)), dd.from_pandas(pd.DataFrame(X), npartitions=2)):
        assert_allclose(path.predict(lazy, 0.4).compute(), path.predict(X, 0.4))


@pytest.mark.parametrize("alpha", [2.0, 0.01, np.nan, [], [[0.5]]], ids=str)
def test_alpha_outside_grid_raises(alpha):
    X, y = make_data()
    with pytest.raises(ValueError, match=r"from 0\.1 to 1\.0"):
        riata.fit_path(X, y, alphas=[1.0, 0.1]).predict(X, alpha)


@pytest.mark.parametrize("family", ["binomial", "multinomial", "poisson"])
def test_glm_criteria_differ_from_log_likelihood_by_constant(family, rng):
    X = rng.normal(size=(120, 3))
    y = rng.binomial(1 if family == "binomial" else 3, 1 / (1 + np.exp(-X[:, 0])))
    path = riata.fit_path(X, y, family=family, alphas=[10.0, 0.03, 0.0])
    means = path.predict(X)
    if family == "multinomial":
        log_likelihoods, predictor_count = np.log(means[np.arange(len(y)), y]).sum(axis=0), 3
    else:
        distribution = bernoulli if family == "binomial" else poisson
        log_likelihoods, predictor_count = distribution.logpmf(y[:, None], means).sum(axis=0), 1
    assert_allclose(path.df[[0, -1]], [predictor_count, 4 * predictor_count])
    constant = 2 * poisson.logpmf(y, y).sum() if family == "poisson" else 0
    assert_allclose(path.aic, -2 * log_likelihoods + 2 * path.df + constant, rtol=1e-8)
    assert_allclose(path.predict(X, alpha=0.03), means[..., 1])
