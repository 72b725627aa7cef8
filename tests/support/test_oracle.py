"""The oracle accepts converged scikit-learn solutions and rejects slightly perturbed ones."""

import pytest
from oracle import Objective, assert_optimal
from sample_data import make_data
from sklearn import linear_model

CONVERGED_OPTIONS = {"tol": 1e-15, "max_iter": 100_000}


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
@pytest.mark.parametrize(
    "model",
    [
        linear_model.LinearRegression(positive=True),
        linear_model.Ridge(3.0, fit_intercept=False),
        linear_model.Lasso(0.2, **CONVERGED_OPTIONS),
        linear_model.ElasticNet(0.2, positive=True, **CONVERGED_OPTIONS),
        linear_model.MultiTaskElasticNet(0.2, **CONVERGED_OPTIONS),
    ],
    ids=lambda model: type(model).__name__,
)
def test_oracle_accepts_only_optimum(model, rng):
    X, y = make_data(target_count=2)
    weights = rng.integers(0, 4, len(y))
    model.fit(X.repeat(weights, axis=0), y.repeat(weights, axis=0))
    assert_optimal(model, X, y, weights)

    objective = Objective.from_model(model, X, y, weights)
    for feature in range(X.shape[1]):
        perturbed = model.coef_.copy()
        perturbed[0, feature] += 1e-5
        assert objective.compute_kkt_violation(perturbed) > 1e-7
        assert objective.compute_value(perturbed) > objective.compute_value(model.coef_)

    model.intercept_ = model.intercept_ + 1e-5
    with pytest.raises(AssertionError, match="intercept"):
        assert_optimal(model, X, y, weights)
