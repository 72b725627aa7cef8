"""Unpenalized columns, in any number, including ones that explain nearly all of y."""

import numpy as np
import pytest
import scipy.sparse as sp
from numpy.testing import assert_allclose
from oracle import Objective

import riata

pytestmark = pytest.mark.filterwarnings("error")


def compute_alpha_max(X, y, unpenalized_count):
    """The largest correlation of a penalized column with the residual of y on the unpenalized ones."""
    Z = np.column_stack([np.ones(len(X)), X[:, :unpenalized_count]])
    return abs(X[:, unpenalized_count:].T @ (y - Z @ np.linalg.lstsq(Z, y)[0])).max() / len(X)


@pytest.mark.parametrize("container", [np.array, np.asfortranarray, sp.csr_array])
@pytest.mark.parametrize("unpenalized_count", [2, 140, 300])
def test_grid_starts_where_first_penalized_column_enters(unpenalized_count, container, rng):
    X = rng.standard_normal((400, 1500))
    y = X[:, :5].sum(axis=1) + X[:, -3:].sum(axis=1) + rng.standard_normal(400)
    # This unpenalized column is uncorrelated with y until the others are fitted.
    centered = y - y.mean()
    X[:, 1] -= centered * (X[:, 1] @ centered) / (centered @ centered)
    path = riata.fit_path(
        container(X), y, penalty_factor=np.arange(1500) >= unpenalized_count, alphas=2, eps=0.9
    )
    assert_allclose(path.alphas[0], compute_alpha_max(X, y, unpenalized_count), rtol=1e-9)


@pytest.mark.parametrize(
    ("estimator_class", "shape", "target_shape", "density"),
    [
        (riata.MultiTaskLasso, (200, 60), (3,), 1),
        (riata.MultiTaskElasticNet, (100, 400), (9,), 1),
        (riata.Lasso, (3000, 3000), (), 0.01),
        (riata.Lasso, (1500, 1500), (), 1),
    ],
)
def test_dominant_column_does_not_change_other_coefficients(
    estimator_class, shape, target_shape, density, rng
):
    X = rng.standard_normal(shape) * (rng.random(shape) < density)
    y = X[:, 1:50] @ rng.standard_normal((49, *target_shape)) + rng.standard_normal((shape[0], *target_shape))
    model = estimator_class(0.04 * np.sqrt(density), tol=1e-10, penalty_factor=np.arange(shape[1]) > 0)
    stored_X = X if density == 1 else sp.csc_array(X)
    expected = model.fit(stored_X, y).coef_
    actual = model.fit(stored_X, (y.T + 1e8 * X[:, 0]).T).coef_
    assert_allclose(actual[..., 1:], expected[..., 1:], rtol=0, atol=1e-4)
    actual[..., 0] -= 1e8
    objective = Objective.from_model(model, X, y)
    assert_allclose(objective.compute_value(actual), objective.compute_value(expected), rtol=1e-9)
