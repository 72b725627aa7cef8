"""Comparisons of fitted models and of coefficients."""

import numpy as np
from numpy.testing import assert_allclose


def assert_same_model(actual, expected, rtol=1e-9):
    for name in "coef_", "intercept_", "alpha_", "alphas_", "l1_ratio_", "mse_path_", "best_score_":
        if hasattr(expected, name):
            expected_value = np.asarray(getattr(expected, name))
            atol = rtol * np.abs(expected_value).max()
            assert_allclose(getattr(actual, name), expected_value, rtol=0, atol=atol, err_msg=name)
            assert np.shape(getattr(actual, name)) == expected_value.shape, name
    assert actual.coef_.dtype == expected.coef_.dtype


def assert_same_coefs(actual, expected, X, tol=1e-9):
    """Compares on equally scaled columns, so that the scale of a column hides no error."""
    column_scales, expected = abs(X - X[0]).max(axis=0), np.asarray(expected, dtype=np.float64)
    assert abs((actual - expected) * column_scales).max() <= tol * abs(expected * column_scales).max() + 1e-11
