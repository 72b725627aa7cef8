"""`fit_path`, `Path`, the grids, and scikit-learn's path functions."""

import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
from numpy.testing import assert_allclose, assert_array_equal
from oracle import assert_path_optimal
from sample_data import make_data
from sklearn import linear_model
from sklearn.metrics import r2_score

import riata


@pytest.mark.parametrize("l1_ratio", [0, 0.5, 1])
@pytest.mark.parametrize("target_count", [None, 2])
def test_path_is_optimal_and_consistent(l1_ratio, target_count, rng):
    X, y = make_data(target_count=target_count)
    options = {"sample_weight": rng.uniform(0.5, 2, len(y)), "standardize": True}
    path = riata.fit_path(X, y, l1_ratio=l1_ratio, alphas=7, **options)
    assert_path_optimal(path, X, y, **options)

    shape = (target_count, 7) if target_count else (7,)
    assert path.coefs.shape == (*shape, 8)
    assert path.intercepts.shape == path.r2.shape == path.dual_gaps.shape == shape
    assert_array_equal(path.n_nonzero, np.count_nonzero(path.coefs, axis=-1))
    assert_array_equal(path.sparse_coefs.toarray(), path.coefs.reshape(-1, 8))
    predictions = path.predict(X)
    assert_allclose(predictions, np.tensordot(X, path.coefs, (1, -1)) + path.intercepts)
    r2 = r2_score(y, predictions[..., 3], sample_weight=options["sample_weight"], multioutput="raw_values")
    assert_allclose(path.r2[..., 3], r2)


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"l1_ratio": 0.3},
        {"positive": True},
        {"standardize": True},
        {"penalty_factor": [0, np.inf, 3, 1, 1, 1, 1, 1]},
    ],
    ids=str,
)
def test_grid_starts_where_first_penalized_feature_enters(options):
    X, y = make_data()
    path = riata.fit_path(X, y, alphas=5, eps=1e-2, **options)
    assert_allclose(path.alphas, path.alphas[0] * np.geomspace(1, 1e-2, 5))
    below_alpha_max = riata.fit_path(X, y, alphas=[path.alphas[0] * (1 - 1e-6)], **options)
    unpenalized_count = int("penalty_factor" in options)
    assert (path.n_nonzero[0], below_alpha_max.n_nonzero[0]) == (unpenalized_count, unpenalized_count + 1)


@pytest.mark.parametrize("y_scale", [1, 1e6])
def test_ridge_grid_runs_from_near_zero_to_near_least_squares(y_scale):
    X, y = make_data(correlation=0.99)
    path = riata.fit_path(X, y * y_scale, l1_ratio=0)
    least_squares = riata.LinearRegression().fit(X, y * y_scale).coef_
    coef_norm = np.linalg.norm(least_squares)
    assert np.linalg.norm(path.coefs[0]) < 0.01 * coef_norm
    assert np.linalg.norm(path.coefs[-1] - least_squares) < 0.002 * coef_norm


def test_grid_scales_with_y():
    X, y = make_data()
    assert_allclose(
        riata.fit_path(X, y * 1e-20, alphas=3).alphas, riata.fit_path(X, y, alphas=3).alphas * 1e-20
    )


def test_grids_are_non_increasing():
    X, y = make_data()
    assert_array_equal(riata.fit_path(X, y, alphas=[0.1, 1, 0, 0.1]).alphas, [1, 0.1, 0.1, 0])
    assert (np.diff(riata.fit_path(X, y, alphas=3, eps=10).alphas) < 0).all()


@pytest.mark.parametrize("backend", ["pandas", "polars", "pyarrow"])
def test_to_frame_lists_entering_features(backend):
    narwhals = pytest.importorskip("narwhals")
    X = pd.DataFrame(np.eye(4), columns=["a", "b", "c", "d"])
    path = riata.fit_path(X, [4, -12, 8, 8], alphas=[4, 2.5, 1.5, 1.2, 0.5], fit_intercept=False)
    table = narwhals.from_native(path.to_frame(backend)).to_dict(as_series=False)
    assert list(table) == ["alpha", "n_nonzero", "r2", "entering"]
    assert table["entering"] == ["", "b", "c, d", "", "a"]
    assert table["n_nonzero"] == [0, 1, 3, 3, 4]


def test_to_frame_includes_targets_and_held_out_errors():
    table = riata.MultiTaskLassoCV(alphas=4).fit(*make_data(target_count=2)).path_.to_frame()
    assert list(table) == ["target", "alpha", "n_nonzero", "r2", "cv_mean", "cv_se", "entering"]
    assert table["target"].tolist() == [0] * 4 + [1] * 4
    assert table["entering"][:4].tolist() == table["entering"][4:].tolist()


def test_repr_is_truncated():
    lines = repr(riata.fit_path(*make_data(30, 50), l1_ratio=0)).splitlines()
    assert lines[0].startswith("Path of 100 alphas, 50 features")
    assert lines[1].split() == ["alpha", "n_nonzero", "r2", "entering"]
    assert lines[2].endswith("x0, x1, x2, x3 and 46 more")
    assert len(lines) == 14


@pytest.mark.parametrize("target_count", [None, 2])
def test_repr_shows_and_marks_selected_rows(target_count):
    model = riata.MultiTaskLassoCV() if target_count else riata.LassoCV()
    lines = repr(model.fit(*make_data(target_count=target_count)).path_).splitlines()
    for rule, alpha in [("min", model.alpha_min_), ("1se", model.alpha_1se_)]:
        marked_alphas = {line.split()[bool(target_count)] for line in lines if rule in line.split()}
        assert marked_alphas == {f"{alpha:.4g}"}


def test_repr_hides_rounding_error_in_r2():
    path = riata.fit_path(*make_data(), alphas=2)
    path.r2[0] = -2e-16
    assert repr(path).splitlines()[2].split()[2] == "0.0000"


@pytest.mark.parametrize("container", [np.asarray, sp.csr_array, sp.csc_matrix, sp.coo_array])
def test_sparse_path_predicts_and_validates_every_column(container):
    X, y = make_data(12, 400)
    path = riata.fit_path(X, y, alphas=5, eps=0.1)
    assert_allclose(path.predict(container(X)), X @ path.coefs.T + path.intercepts, atol=1e-12)
    unused = np.flatnonzero(~path.coefs.any(axis=0))[-1]
    X[0, unused] = np.nan
    with pytest.raises(ValueError, match=f"NaN in column {unused}"):
        path.predict(container(X))


def test_path_predict_checks_names():
    X, y = make_data()
    frame = pd.DataFrame(X, columns=list("abcdefgh"))
    with pytest.raises(ValueError, match="same order"):
        riata.fit_path(frame, y, alphas=2).predict(frame.iloc[:, ::-1])


@pytest.mark.parametrize("name", ["lasso_path", "enet_path"])
@pytest.mark.parametrize("target_count", [None, 1, 3])
def test_path_functions_match_scikit_learn(name, target_count):
    X, y = make_data(target_count=target_count)
    options = {"tol": 1e-13, "max_iter": 100_000}
    alphas, coefs, gaps, iteration_counts = getattr(riata, name)(
        X, y, alphas=6, return_n_iter=True, **options
    )
    assert_allclose(alphas[0], getattr(linear_model, name)(X, y, eps=0.9)[0][0])
    expected = getattr(linear_model, name)(X, y, alphas=alphas, **options)[1]
    assert coefs.shape == expected.shape
    assert_allclose(coefs, expected, atol=1e-6)
    assert gaps.shape == (len(iteration_counts),) == (6,)


def test_path_functions_use_weights_and_keep_coef_init():
    X, y = make_data()
    weights, start = np.arange(len(y)) % 3, np.ones(8)
    weighted = riata.lasso_path(X, y, alphas=[0.1], sample_weight=weights, coef_init=start)
    repeated = riata.lasso_path(X.repeat(weights, axis=0), y.repeat(weights), alphas=[0.1])
    assert isinstance(weighted[0], np.ndarray)
    assert_allclose(weighted[1], repeated[1], atol=1e-10)
    assert_array_equal(start, 1.0)


def test_x_offset_centers_sparse_data():
    X, y = make_data()
    centered = riata.enet_path(X - X.mean(axis=0), y, alphas=3)[1]
    implicit = riata.enet_path(sp.csc_array(X), y, alphas=3, X_offset=X.mean(axis=0), X_scale=np.ones(8))[1]
    assert_allclose(implicit, centered, atol=1e-10)
    with pytest.raises(ValueError, match="column means"):
        riata.enet_path(sp.csc_array(X), y, alphas=3, X_offset=np.ones(8))


@pytest.mark.parametrize("function", [riata.fit_path, riata.lasso_path, riata.enet_path])
@pytest.mark.parametrize("alphas", [[1, -1], 10**10])
def test_invalid_alphas(function, alphas):
    with pytest.raises(ValueError, match="alphas"):
        function(*make_data(), alphas=alphas)


def test_oversized_dense_result_is_rejected_before_fitting():
    with pytest.raises(MemoryError, match=r"80,000\.0 GB.*fit_path"):
        riata.lasso_path(sp.csr_array((3, 10**7)), [1, 2, 3], alphas=10**6)
