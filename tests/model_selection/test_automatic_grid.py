"""``alphas="auto"`` on the lasso and elastic-net classes finds the minimum of a far longer grid."""

import dask.array as da
import numpy as np
import pytest
import scipy.sparse as sp
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.base import clone
from sklearn.model_selection import ShuffleSplit

import riata
from riata._model_selection.grid_search import AlphaRange, search_grid
from riata._model_selection.validation_curve import ValidationCurve


def make_sparse_signal(rng, n, p, noise=1.0):
    X = rng.normal(size=(n, p))
    return X, X[:, :3] @ [2.0, -1.0, 1.0] + noise * rng.normal(size=n)


def make_mixed_scales(rng):
    """The signal is in the smallest columns, and the error rises while the large ones enter."""
    X, y = make_sparse_signal(rng, 200, 63)
    return X * np.r_[[1e-3] * 3, [1e3] * 60], y


@pytest.mark.parametrize("l1_ratio", [0, 0.5, 1])
@pytest.mark.parametrize("y_scale", [1, 1e5])
@pytest.mark.parametrize("has_mixed_scales", [False, True])
def test_minimum_is_that_of_exhaustive_grid(l1_ratio, y_scale, has_mixed_scales, rng):
    X, y = make_mixed_scales(rng) if has_mixed_scales else make_sparse_signal(rng, 80, 30)
    model = riata.ElasticNetCV(l1_ratio=l1_ratio, alphas="auto", cv=3).fit(X, y * y_scale)
    exhaustive = clone(model).set_params(alphas=np.geomspace(1e12, 1e-12, 150)).fit(X, y * y_scale)
    assert model.path_.cv_mean.min() <= 1.005 * exhaustive.path_.cv_mean.min()
    assert has_mixed_scales or model.alpha_at_edge_ is None  # there, least squares may be best


def test_grid_of_wide_data_stops_long_before_interpolation(rng):
    model = riata.LassoCV(alphas="auto").fit(*make_sparse_signal(rng, 100, 1000, noise=2))
    assert model.alpha_at_edge_ is None
    assert model.alphas_[-1] > model.alpha_ / 20


@pytest.mark.parametrize("cls", [riata.LassoCV, riata.ElasticNetCV, riata.MultiTaskLassoCV])
@pytest.mark.parametrize("cv", [4, ShuffleSplit(1, test_size=0.3, random_state=0)], ids=["4", "1"])
def test_segments_equal_one_fit_on_same_grid(cls, cv, rng):
    X, y = make_sparse_signal(rng, 60, 10)
    y = np.c_[y, X[:, 4] - y] if cls is riata.MultiTaskLassoCV else y
    model = cls(alphas="auto", cv=cv, tol=1e-14).fit(X, y)
    expected = clone(model).set_params(alphas=model.alphas_).fit(X, y)
    assert len(model.alphas_) > 25
    for name in ("alpha_", "coef_", "intercept_", "mse_path_"):
        assert_allclose(getattr(model, name), getattr(expected, name), atol=1e-6, err_msg=name)
    for name in ("alphas", "coefs", "intercepts", "r2", "cv_mean"):
        assert_allclose(getattr(model.path_, name), getattr(expected.path_, name), atol=1e-6, err_msg=name)


def test_every_source_gives_same_grid(rng):
    X, y = make_sparse_signal(rng, 120, 10)
    batches = list(zip(np.split(X, 4), np.split(y, 4), strict=True))
    model = riata.LassoCV(alphas="auto", cv=4)
    expected = clone(model).fit(X, y)
    for fitted in (
        clone(model).fit(sp.csr_array(X), y),
        clone(model).fit_batches(batches),
        clone(model).fit_moments([riata.Moments.from_data(*batch) for batch in batches]),
        clone(model).fit(da.from_array(X, (50, 10)), da.from_array(y, 50)),
    ):
        assert_allclose(fitted.alphas_, expected.alphas_)
        assert_allclose(fitted.coef_, expected.coef_, atol=1e-9)


def test_grids_of_several_ratios_are_padded_with_nan(rng):
    X, y = make_sparse_signal(rng, 60, 10)
    model = riata.ElasticNetCV(l1_ratio=[0.05, 1], alphas="auto").fit(X, y)
    assert np.isnan(model.alphas_).any()
    for alphas, errors, l1_ratio in zip(model.alphas_, model.mse_path_, model.l1_ratio, strict=True):
        single = clone(model).set_params(l1_ratio=l1_ratio).fit(X, y)
        assert_array_equal(alphas[~np.isnan(alphas)], single.alphas_)
        assert_array_equal(errors[~np.isnan(alphas)], single.mse_path_)


def test_noiseless_target_is_recovered(rng):
    model = riata.LassoCV(alphas="auto").fit(*make_sparse_signal(rng, 50, 5, noise=0))
    assert_allclose(model.coef_, [2, -1, 1, 0, 0], atol=1e-6)
    assert model.alpha_at_edge_ == "smallest"


@pytest.mark.parametrize("l1_ratio", [0, 1])
@pytest.mark.parametrize("options", [{"penalty_factor": 0}, {"penalty_factor": np.inf}], ids=str)
def test_grid_without_penalized_column_has_one_alpha(l1_ratio, options, rng):
    model = riata.ElasticNetCV(l1_ratio=l1_ratio, alphas="auto", **options)
    assert len(model.fit(*make_sparse_signal(rng, 30, 4)).alphas_) == 1


def test_search_continues_until_every_curve_has_risen():
    def evaluate(alphas):
        errors = 1 + (np.log10(alphas) - [[-1], [-4]]) ** 2
        return alphas, ValidationCurve(errors, np.full_like(errors, 0.1), "error")

    grid, segments = search_grid(evaluate, AlphaRange(1.0, 1.0, 1e-8, 10))
    assert_array_equal(np.concatenate(segments), grid)
    assert_allclose(grid, np.logspace(0, -4.5, 46))
