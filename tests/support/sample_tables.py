"""A small table with categorical columns, and fitted models of every family on it."""

import numpy as np
import pandas as pd
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.base import clone, is_classifier

import riata

CITIES = ["O'Hare", 'the "Loop"', "<b>$5$</b>", "'); DROP TABLE data; --", "Zürich\\", "", None]


def make_table(row_count=300, seed=0):
    """A frame with numeric, boolean and categorical columns and a null level; and a continuous signal."""
    rng = np.random.default_rng(seed)
    city, floor = rng.integers(len(CITIES), size=row_count), rng.integers(4, size=row_count)
    X = pd.DataFrame(
        {
            "area": rng.normal(50, 10, row_count),
            "city": pd.Categorical(np.array(CITIES, dtype=object)[city]),
            "rooms": rng.integers(1, 6, row_count),
            "floor": pd.Categorical(np.array([-1, 0, 7, np.nan])[floor]),
            "garden": rng.random(row_count) < 0.4,
        }
    )
    signal = (X.area - 50) / 20 + np.linspace(-1, 1, len(CITIES))[city] + 0.5 * (floor == 2) + 0.4 * X.garden
    return X, signal.to_numpy() + 0.4 * rng.normal(size=row_count)


def make_target(model, signal, class_count=2):
    """A y that is valid for ``model``."""
    if is_classifier(model):
        thresholds = np.quantile(signal, np.arange(1, class_count) / class_count)
        return np.array(["low", "it's high", "top", "max"])[np.searchsorted(thresholds, signal)]
    if "MultiTask" in type(model).__name__:
        return np.column_stack([signal, signal**2])
    return np.exp(signal / 2)


def list_model_cases():
    """A ``(model, class_count)`` pair for each estimator class, and two for a classifier."""
    cases = []
    for cls in map(vars(riata).get, riata.__all__):
        if isinstance(cls, type) and hasattr(cls, "fit"):
            model = cls()
            options = {"alpha": 0.02, "alphas": [0.2, 0.02], "cv": 3, "l1_ratio": 0.5}
            if cls.__name__ == "LogisticRegressionCV":
                options["scoring"] = "neg_log_loss"
            if cls.__name__.startswith("Tweedie"):
                options["power"] = 1.5
            model.set_params(**{name: options[name] for name in model.get_params() if name in options})
            cases += [(model, 2), (model, 4)] if is_classifier(model) else [(model, None)]
    return cases


MODEL_CASES = {
    f"{type(model).__name__}-{count}".removesuffix("-None"): (model, count)
    for model, count in list_model_cases()
}


def fit_model_case(name, X, signal):
    """The fitted model of a key of `MODEL_CASES`."""
    model, class_count = MODEL_CASES[name]
    return clone(model).fit(X, make_target(model, signal, class_count))


def list_prediction_methods(model):
    return [name for name in ("predict", "predict_proba", "decision_function") if hasattr(model, name)]


def assert_equal_predictions(actual, expected):
    """Labels are equal, and numbers are equal up to rounding."""
    assert actual.shape == expected.shape
    if expected.dtype.kind == "f":
        assert_allclose(actual.astype(float), expected, rtol=1e-11, atol=1e-12)
    else:
        assert_array_equal(actual, expected)
