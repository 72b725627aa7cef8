"""The ridge classifiers agree with scikit-learn, and their leave-one-out scores with explicit refits."""

import numpy as np
import pandas as pd
import pytest
from assertions import assert_same_model
from glm_samples import make_glm_data
from numpy.testing import assert_allclose, assert_array_equal
from sample_data import make_integer_weights, split_into_batches
from sklearn import linear_model, metrics
from sklearn.model_selection import GroupKFold, LeaveOneOut, cross_val_predict

import riata

ALPHAS = [1.0, 300.0, 30.0]


def make_labeled_data(kind):
    X, y, _ = make_glm_data("binomial" if kind == "binary" else "multinomial", n=90)
    return X, np.column_stack([y == "oak", X[:, 0] > 1]).astype(int) if kind == "multilabel" else y


@pytest.mark.parametrize("kind", ["binary", "multiclass", "multilabel"])
@pytest.mark.parametrize(
    ("name", "params"),
    [
        ("RidgeClassifier", {"alpha": 3.0, "class_weight": "balanced"}),
        ("RidgeClassifier", {"fit_intercept": False}),
        ("RidgeClassifierCV", {"alphas": ALPHAS, "store_cv_results": True}),
        ("RidgeClassifierCV", {"alphas": ALPHAS, "cv": 3, "class_weight": "balanced"}),
        ("RidgeClassifierCV", {"alphas": ALPHAS, "cv": 3, "scoring": "f1_macro"}),
    ],
)
def test_matches_scikit_learn(kind, name, params):
    X, y = make_labeled_data(kind)
    weights = 1 + make_integer_weights(len(y))
    model = getattr(riata, name)(**params).fit(X, y, weights)
    expected = getattr(linear_model, name)(**params).fit(X, y, weights)
    assert_same_model(model, expected)
    assert_array_equal(model.classes_, expected.classes_)
    assert_array_equal(model.predict(X), expected.predict(X), strict=True)
    assert_allclose(model.decision_function(X), expected.decision_function(X), atol=1e-9, strict=True)
    assert model.score(X, y, weights) == pytest.approx(expected.score(X, y, weights))
    assert_allclose(getattr(model, "cv_results_", 0), getattr(expected, "cv_results_", 0), strict=True)


def test_leave_one_out_accuracy_of_alternating_labels_is_zero():
    model = riata.RidgeClassifierCV(scoring="accuracy").fit(np.arange(6.0)[:, None], [0, 1] * 3)
    assert model.best_score_ == 0


@pytest.mark.parametrize(
    ("kind", "scoring", "method", "metric"),
    [
        ("multiclass", "accuracy", "predict", metrics.accuracy_score),
        ("binary", "roc_auc", "decision_function", metrics.roc_auc_score),
    ],
)
def test_leave_one_out_score_matches_refits(kind, scoring, method, metric):
    X, y = make_labeled_data(kind)
    model = riata.RidgeClassifierCV(ALPHAS, scoring=scoring).fit(X, y)
    predictions = cross_val_predict(
        riata.RidgeClassifier(model.alpha_), X, y, cv=LeaveOneOut(), method=method
    )
    assert model.best_score_ == pytest.approx(metric(y, predictions))


def test_groups_reach_the_splitter():
    X, y = make_labeled_data("binary")
    groups = np.arange(len(y)) % 7
    expected = riata.RidgeClassifierCV(cv=list(GroupKFold(3).split(X, groups=groups))).fit(X, y)
    assert_same_model(riata.RidgeClassifierCV(cv=GroupKFold(3)).fit(X, y, groups=groups), expected, rtol=0)


def test_stream_discovers_classes_and_levels():
    X, y = make_labeled_data("multiclass")
    order = y.argsort()
    X, y = pd.DataFrame({"x": X[order, 0], "level": pd.Categorical(np.arange(90) // 40)}), y[order]
    model = riata.RidgeClassifier(class_weight="balanced", standardize=True)
    expected = model.fit(X, y).decision_function(X)
    model.fit_batches(split_into_batches(X, y, boundaries=[5, 5, 50]))
    assert_allclose(model.decision_function(X), expected)
