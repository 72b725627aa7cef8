"""The GLM oracle accepts converged scikit-learn fits, rejects other points, and recognizes separation."""

import numpy as np
import pytest
from glm_oracle import GlmObjective
from sample_data import make_data
from sklearn import linear_model

CONVERGED = {"solver": "newton-cd-gram", "tol": 1e-13, "l1_ratio": 0.5}


@pytest.mark.parametrize("family", ["binomial", "multinomial", "poisson", "gamma", "tweedie"])
def test_oracle_accepts_only_the_optimum(family, rng):
    X, signal = make_data(100, 6, noise=2)
    weights, alpha = rng.uniform(0.5, 2, 100), 0.02
    power = {"poisson": 1, "gamma": 2, "tweedie": 1.4}.get(family)
    if power:
        y, model = np.exp(signal / 3), linear_model.TweedieRegressor(power=power, alpha=alpha, **CONVERGED)
    else:
        y = np.digitize(signal, [2] if family == "binomial" else [1, 3])
        model = linear_model.LogisticRegression(alpha=alpha * weights.sum(), **CONVERGED)
    coef, intercept = model.fit(X, y, sample_weight=weights).coef_, model.intercept_
    objective = GlmObjective(
        X, y, family=family, power=power, alpha=alpha, l1_ratio=0.5, sample_weight=weights
    )
    assert objective.compute_kkt_violation(coef, intercept) < 1e-9
    for other in [(coef * 1.001, intercept), (coef, intercept + rng.normal(0, 1e-3, np.shape(intercept)))]:
        assert objective.compute_kkt_violation(*other) > 1e-5
        assert objective.compute_value(*other) > objective.compute_value(coef, intercept)


@pytest.mark.parametrize(
    ("family", "x", "y", "options", "expected"),
    [
        ("binomial", [-2, -1, 1, 2], [0, 0, 1, 1], {}, False),
        ("binomial", [-2, -1, 1, 2], [0, 0, 1, 1], {"alpha": 1e-9}, True),
        ("binomial", [-2, -1, 1, 2], [0, 0, 1, 1], {"upper_bounds": 5}, True),
        ("binomial", [0, 0, 1, 1], [0, 1, 1, 1], {}, False),
        ("binomial", [0, 1, 2, 3], [0, 1, 0, 1], {}, True),
        ("binomial", [0, 1, 2, 3], [0, 1, 0, 1], {"sample_weight": [1, 0, 1, 1]}, False),
        ("poisson", [0, 0, 1, 1], [1, 2, 0, 0], {}, False),
        ("poisson", [0, 0, 1, 1], [1, 2, 0, 1], {}, True),
        ("multinomial", [0, 0, 0, 1, 1, 1], [0, 1, 2, 0, 1, 2], {}, True),
        ("multinomial", [0, 0, 0, 1, 1, 1], [0, 1, 2, 0, 1, 1], {}, False),
        ("multinomial", [0, 1, 0, 1], [0, 0, 2, 2], {"alpha": 1}, False),
    ],
)
def test_oracle_recognizes_a_finite_optimum(family, x, y, options, expected):
    objective = GlmObjective(np.array(x)[:, None], y, family=family, **{"alpha": 0} | options)
    assert objective.has_finite_optimum() == expected
