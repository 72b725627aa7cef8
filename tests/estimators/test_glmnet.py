"""The conversions in ``docs/migrating.md`` reproduce the values from ``glmnet_reference/record.R``."""

import re
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from sklearn.model_selection import PredefinedSplit

import riata

REFERENCE_DIRECTORY = Path(__file__).parent / "glmnet_reference"
MIGRATION_GUIDE = Path(__file__).parents[2] / "docs" / "migrating.md"
LAMBDAS = [2, 0.5, 0.05]
FACTORS = [0, 3, 0.5, np.inf, 2]
RELAXED_LAMBDAS = [6, 4, 2, 0.5]
GAMMAS = [1e-5, 0.25, 0.5, 1]  # glmnet replaces a gamma of 0 with 1e-5


def for_each_case(filename):
    cases = list(pd.read_csv(REFERENCE_DIRECTORY / filename).itertuples(index=False))
    return pytest.mark.parametrize("case", cases, ids=lambda case: "-".join(map(str, case[:-1])))


@pytest.fixture(scope="module")
def guide():
    """The names that the guide's code defines."""
    namespace, text = {}, MIGRATION_GUIDE.read_text(encoding="utf-8")
    for block in re.findall(r"^```python\n(.*?)^```$", text, re.MULTILINE | re.DOTALL):
        exec(block, namespace)
    return namespace


@pytest.fixture(scope="module")
def table():
    return pd.read_csv(REFERENCE_DIRECTORY / "data.csv")


def select_training_data(table, case):
    y = table["y.1"] if case.family == "gaussian" else table.filter(like="y.")
    weights = table["weights"].to_numpy() if case.has_weights else None
    return table.filter(like="x.").to_numpy(), y.to_numpy(), weights


@for_each_case("coefficients.csv")
def test_converted_estimator_has_coefficients_of_glmnet(guide, table, case):
    X, y, weights = select_training_data(table, case)
    model = guide["convert_from_glmnet"](
        LAMBDAS[1],
        case.alpha,
        y,
        weights=weights,
        factors=FACTORS if case.has_factors else None,
        intercept=case.intercept,
        standardize=case.standardize,
    )
    model.set_params(tol=1e-14).fit(X, y, sample_weight=weights)
    expected = np.array(case.values.split(), dtype=float).reshape(-1, 6)
    assert_allclose(np.atleast_2d(model.coef_), expected[:, 1:], atol=1e-6)
    assert_allclose(model.intercept_, expected[:, 0], atol=1e-6)


@for_each_case("cross_validation.csv")
def test_converted_errors_are_those_of_cv_glmnet(guide, table, case):
    X, y, weights = select_training_data(table, case)
    estimator_class = riata.LassoCV if y.ndim == 1 else riata.MultiTaskLassoCV
    model = estimator_class(alphas=LAMBDAS, cv=PredefinedSplit(table["foldid"]), standardize=True, tol=1e-14)
    errors = guide["compute_glmnet_cv_error"](model.fit(X, y, weights), table["foldid"], weights)
    assert_allclose(np.ravel(errors), np.array(case.values.split(), dtype=float), rtol=1e-6)


@for_each_case("relaxed_coefficients.csv")
def test_relaxed_estimator_has_coefficients_of_glmnet(guide, table, case):
    X, y, weights = select_training_data(table, case)
    convert = guide["convert_from_glmnet"]
    model = convert(RELAXED_LAMBDAS[1], case.alpha, y, weights=weights, standardize=case.standardize)
    for relax, expected in zip(
        GAMMAS, np.array(case.values.split(), dtype=float).reshape(-1, 6), strict=True
    ):
        model.set_params(relax=relax).fit(X, y, sample_weight=weights)
        assert_allclose([model.intercept_, *model.coef_], expected, atol=1e-6)


@for_each_case("relaxed_cross_validation.csv")
def test_relaxed_errors_are_those_of_cv_glmnet(table, case):
    X, y, weights = select_training_data(table, case)
    cv = PredefinedSplit(table["foldid"])
    model = riata.LassoCV(alphas=RELAXED_LAMBDAS, relax=GAMMAS, cv=cv, standardize=case.standardize)
    fold_weights = np.bincount(table["foldid"] - 1, weights)
    errors = np.average(model.fit(X, y, weights).mse_path_, axis=-1, weights=fold_weights)
    assert_allclose(errors.ravel(), np.array(case.values.split(), dtype=float), rtol=1e-6)
