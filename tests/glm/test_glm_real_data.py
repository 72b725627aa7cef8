"""Fits on public data sets agree with scikit-learn's Newton solver at a tight tolerance."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from sample_data import get_data_path
from sklearn import linear_model

import riata

# The reference needs a dense one-hot matrix, so each set is thinned to about this many rows.
ROW_COUNT = 3000


def load_table(name):
    table = pd.read_parquet(get_data_path(f"{name}.parquet"))
    return table.iloc[:: len(table) // ROW_COUNT]


def assert_same_predictions(name, params, X, y, weights=None):
    model = getattr(riata, name)(**params).fit(X, y, weights)
    encoded = pd.get_dummies(X, dtype=float).to_numpy(float)
    reference = getattr(linear_model, name)(solver="newton-cholesky", tol=1e-11, **params).fit(
        encoded, y, weights
    )
    method = "predict_proba" if name == "LogisticRegression" else "predict"
    assert_allclose(getattr(model, method)(X), getattr(reference, method)(encoded), rtol=1e-6, atol=1e-9)


@pytest.mark.parametrize(("name", "target"), [("adult", "income"), ("letter", "letter")])
def test_logistic(name, target):
    table = load_table(name)
    assert_same_predictions("LogisticRegression", {}, table.drop(columns=target), table[target])


@pytest.mark.parametrize(
    ("name", "columns"),
    [("fremtpl2", ["ClaimNb", "ClaimAmount", "Exposure"]), ("bemtpl97", ["nclaims", "amount", "expo"])],
)
def test_claim_frequency_severity_and_premium(name, columns):
    table = load_table(name)
    counts, amounts, exposure = table[columns].to_numpy(float).T
    X, has_claim = table.drop(columns=columns), np.minimum(counts, amounts) > 0
    assert_same_predictions("PoissonRegressor", {"alpha": 1e-3}, X, counts / exposure, exposure)
    assert_same_predictions("TweedieRegressor", {"alpha": 0.1, "power": 1.5}, X, amounts / exposure, exposure)
    severities = amounts[has_claim] / counts[has_claim]
    assert_same_predictions("GammaRegressor", {"alpha": 0.01}, X[has_claim], severities, counts[has_claim])
