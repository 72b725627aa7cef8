"""The GLM estimators minimize their documented objectives, and predict and score as scikit-learn does."""

import pickle

import numpy as np
import pandas as pd
import polars as pl
import pytest
import scipy.sparse as sp
from glm_oracle import GlmObjective
from glm_samples import FAMILIES, assert_same_glm, make_glm, make_glm_cv, make_glm_data
from numpy.testing import assert_allclose, assert_array_equal
from sample_data import make_integer_weights
from sklearn import linear_model
from sklearn.base import clone
from sklearn.datasets import load_breast_cancer
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils.estimator_checks import check_estimator

import riata


def as_column(*values):
    return np.array(values, dtype=float)[:, None]


@pytest.mark.parametrize("family", FAMILIES)
@pytest.mark.parametrize(
    "options",
    [
        {"l1_ratio": 0.0, "fit_intercept": False},
        {"l1_ratio": 0.6, "standardize": True, "penalty_factor": [0, 1, 2, np.inf, 1]},
        {"l1_ratio": 1.0, "lower_bounds": -0.1, "upper_bounds": [1, 0.05, 1, 1, 0]},
    ],
    ids=["ridge", "factors", "bounds"],
)
def test_fit_meets_optimality_conditions(family, options):
    X, y, offset = make_glm_data(family)
    weights = make_integer_weights(len(y))
    model = make_glm(family, **options).fit(X, y, weights, offset=offset)
    alpha, targets = model.alpha, y
    if hasattr(model, "classes_"):
        alpha, targets = alpha / weights.sum(), model.classes_.searchsorted(y)
    power = getattr(model, "power", None)
    objective = GlmObjective(
        X, targets, family=family, power=power, offset=offset, sample_weight=weights, alpha=alpha, **options
    )
    assert objective.compute_kkt_violation(model.coef_, model.intercept_) < 1e-9


@pytest.mark.parametrize(
    ("family", "params"),
    [
        *((family, {}) for family in FAMILIES),
        ("binomial", {"class_weight": "balanced"}),
        ("multinomial", {"class_weight": {"oak": 3.0}, "fit_intercept": False}),
        ("tweedie", {"power": 0}),
        ("gamma", {"fit_intercept": False}),
    ],
)
def test_attributes_predictions_and_score_match_scikit_learn(family, params):
    X, y, _ = make_glm_data(family)
    weights = make_integer_weights(len(y))
    model = make_glm(family, **params).fit(X, y, weights)
    reference = getattr(linear_model, type(model).__name__)(solver="newton-cholesky", tol=1e-12)
    reference.set_params(alpha=model.alpha, **{"power": 1.5} if family == "tweedie" else {})
    reference.set_params(**params).fit(X, y, weights)
    assert_same_glm(model, reference)
    assert np.shape(model.n_iter_) == np.shape(reference.n_iter_)
    assert model.score(X, y, weights) == pytest.approx(reference.score(X, y, weights))
    if hasattr(reference, "classes_"):
        assert_array_equal(model.predict(X), reference.predict(X))
    methods = (
        ["decision_function", "predict_proba", "predict_log_proba"]
        if family.endswith("nomial")
        else ["predict"]
    )
    for method in methods:
        assert_allclose(getattr(model, method)(X), getattr(reference, method)(X), atol=1e-7, strict=True)


@pytest.mark.filterwarnings("ignore::UserWarning", "ignore::FutureWarning")
@pytest.mark.parametrize(
    "model",
    [
        riata.LogisticRegression(),
        riata.LogisticRegressionCV(alphas=[10.0, 0.1], cv=3, tol=1e-10),
        riata.PoissonRegressor(),
        riata.GammaRegressor(),
        riata.TweedieRegressor(),
        riata.PoissonRegressorCV(alphas=3, cv=3),
        riata.GammaRegressorCV(alphas=3, cv=3),
        riata.TweedieRegressorCV(power=2, alphas=3, cv=3),
        riata.RidgeClassifier(),
        riata.RidgeClassifierCV(),
    ],
    ids=lambda model: type(model).__name__,
)
def test_common_checks_pass(model):
    results = check_estimator(model, on_fail=None)
    assert len(results) > 40
    assert not {each["check_name"]: each["exception"] for each in results if each["status"] == "failed"}


def test_poisson_on_column_of_large_scale():
    model = riata.PoissonRegressor(alpha=0).fit(as_column(0, 1000, 2000, 3000), [10, 20, 40, 80])
    assert_allclose([model.coef_[0], model.intercept_], [np.log(2) / 1000, np.log(10)], rtol=1e-9)


@pytest.mark.filterwarnings("error")
def test_logistic_on_unscaled_columns():
    X, y = load_breast_cancer(return_X_y=True)
    model = riata.LogisticRegression().fit(X, y)
    objective = -model.predict_log_proba(X)[np.arange(len(y)), y].sum() + (model.coef_**2).sum() / 2
    assert objective == pytest.approx(53.79461, abs=1e-5)
    assert model.intercept_[0] == pytest.approx(28.089, abs=1e-3)


@pytest.mark.parametrize(("x", "y"), [([-2, -1, 1, 2], [0, 0, 1, 1]), ([0, 0, 1, 1], [0, 1, 1, 1])])
def test_separation_warning_names_the_column(x, y):
    X = pd.DataFrame({"dose": x})
    with pytest.warns(riata.SeparationWarning, match="column 'dose'") as record:
        model = riata.LogisticRegression(alpha=0).fit(X, y)
    assert [each.filename for each in record] == [__file__]
    assert 5 < model.coef_[0, 0] < np.inf
    riata.LogisticRegression(alpha=1e-3).fit(X, y)


def test_level_with_only_zero_counts_is_named():
    X = pd.DataFrame({"region": pd.Categorical(list("aabbcc"))})
    with pytest.warns(riata.SeparationWarning, match="region=c"):
        model = riata.PoissonRegressor(alpha=0).fit(X, [1, 3, 2, 6, 0, 0])
    assert_allclose(model.predict(X), [2, 2, 4, 4, 0, 0], atol=1e-6)


def test_balanced_class_weights_count_sample_weights():
    model = riata.LogisticRegression(alpha=0, class_weight="balanced")
    weighted = clone(model).fit(as_column(0, 1, 2, 3), [0, 1, 0, 1], [3, 1, 1, 1])
    repeated = clone(model).fit(as_column(0, 0, 0, 1, 2, 3), [0, 0, 0, 1, 0, 1])
    assert_same_glm(weighted, repeated)
    penalized = model.set_params(alpha=1).fit(as_column(0, 1, 2, 3), [0, 1, 0, 1], [3, 1, 1, 1])
    assert penalized.coef_[0, 0] == pytest.approx(0.764325, abs=1e-6)


def test_offset_equals_weighted_rates():
    X, counts, exposure = as_column(1, 1.5, 2, 3), np.array([0, 1, 2, 2]), np.array([1, 1, 2, 2])
    offset = np.log(exposure)
    with_offset = riata.PoissonRegressor(alpha=0).fit(X, counts, offset=offset)
    rates = riata.PoissonRegressor(alpha=0).fit(X, counts / exposure, exposure)
    for model in with_offset, rates:
        assert_allclose([model.intercept_, model.coef_[0]], [-1.084551, 0.411491], atol=1e-6)
    assert_allclose(with_offset.predict(X, offset=0), rates.predict(X))
    assert_allclose(with_offset.predict(X, offset=offset), rates.predict(X) * exposure)
    assert with_offset.score(X, counts, offset=offset) == pytest.approx(
        rates.score(X, counts / exposure, exposure)
    )


@pytest.mark.parametrize("family", ["binomial", "multinomial", "gamma"])
def test_model_fitted_with_offset_requires_one(family):
    X, y, offset = make_glm_data(family)
    model = pickle.loads(pickle.dumps(make_glm(family).fit(X, y, offset=offset)))
    for name in "predict", "decision_function", "predict_proba", "predict_log_proba", "score":
        if method := getattr(model, name, None):
            arguments = (X, y) if name == "score" else (X,)
            method(*arguments, offset=offset)
            with pytest.raises(ValueError, match="fitted with an offset"):
                method(*arguments)
    model.fit(X, y).predict(X)


X4 = as_column(0, 1, 2, 4)


@pytest.mark.parametrize(
    ("family", "y", "arguments", "message"),
    [
        ("binomial", [1, 1, 1, 1], {}, "only one class: 1"),
        ("binomial", [0, 1, 0, 1], {"sample_weight": [0, 1, 0, 1]}, "class"),
        ("binomial", [0, 1, 0.5, 1], {}, "continuous.*0.5"),
        ("binomial", [0, 1, np.nan, 1], {}, "y contains NaN"),
        ("binomial", ["a", "b", None, "a"], {}, "y contains None"),
        ("binomial", ["a", "b", np.nan, "a"], {}, "y contains nan"),
        ("binomial", pd.Series(["a", "b", None, "a"], dtype="string"), {}, "null labels"),
        ("binomial", ["a", "b", 1, "a"], {}, "mixes strings"),
        ("binomial", np.eye(4), {}, "1d array"),
        ("binomial", [0, 1, 0], {}, "inconsistent numbers"),
        ("binomial", [0, 1, 0, 1], {"sample_weight": [1, -1, 1, 1]}, "weight"),
        ("multinomial", [0, 1, 2, 1], {"offset": np.zeros(4)}, r"shape \(4, 3\)"),
        ("poisson", [0, 0, 0, 0], {}, "zero|is 0"),
        ("poisson", [1, -1, 0, 2], {}, "valid range"),
        ("poisson", [1, np.nan, 0, 2], {}, "y contains NaN"),
        ("poisson", [1, 1, 0, 2], {"offset": [0, np.nan, 0, 0]}, "offset contains NaN"),
        ("poisson", [1, 1, 0, 2], {"offset": [0, -np.inf, 0, 0]}, "zero exposure"),
        ("poisson", [1, 1, 0, 2], {"offset": [0, 0]}, r"shape \(4,\)"),
        ("gamma", [1, 0, 1, 2], {}, "valid range"),
    ],
)
def test_invalid_input_raises_and_keeps_the_model(family, y, arguments, message):
    model = make_glm(family).fit(*make_glm_data(family)[:2])
    before = pickle.dumps(model)
    with pytest.raises(ValueError, match=message):
        model.fit(X4, y, **arguments)
    assert pickle.dumps(model) == before


@pytest.mark.parametrize(
    ("class_weight", "message"),
    [({0: -1}, r"class_weight\[0\]"), ({"0": 2}, r"keys \['0'\]"), ("auto", "balanced")],
)
def test_invalid_class_weight_raises(class_weight, message):
    with pytest.raises(ValueError, match=message):
        riata.LogisticRegression(class_weight=class_weight).fit(X4, [0, 1, 0, 1])


def test_columns_whose_squares_underflow_raise():
    with pytest.raises(ValueError, match="column 0 so small"):
        riata.LogisticRegression(standardize=True).fit(X4 * 1e-170, [0, 1, 0, 1])


def test_score_rejects_targets_outside_the_domain():
    with pytest.raises(ValueError, match="valid range"):
        riata.GammaRegressor().fit(X4, [1, 2, 2, 3]).score(X4, [1, 0, 2, 3])


@pytest.mark.parametrize(
    "convert",
    [list, pd.Series, pd.Categorical, pl.Series, lambda y: y.astype(object), lambda y: y.astype("T")],
    ids=["list", "pandas", "categorical", "polars", "object", "variable-width"],
)
@pytest.mark.parametrize("family", ["binomial", "multinomial"])
def test_label_containers_give_the_same_model(family, convert):
    X, y, _ = make_glm_data(family)
    model, expected = make_glm(family).fit(X, convert(y)), make_glm(family).fit(X, y)
    assert_same_glm(model, expected, rtol=0)
    assert model.score(X, convert(y)) == expected.score(X, y)


@pytest.mark.parametrize("family", ["multinomial", "poisson"])
@pytest.mark.parametrize("make_model", [make_glm, make_glm_cv])
def test_storage_of_features_does_not_change_the_model(family, make_model):
    X, y, _ = make_glm_data(family)
    frame = pd.DataFrame({"x": X[:, 0], "level": pd.Categorical(np.digitize(X[:, 1], [0, 1, 2]))})
    encoded = pd.get_dummies(frame, dtype=float).to_numpy()
    expected = make_model(family).fit(encoded, y)
    for features in frame, sp.csc_array(encoded), sp.coo_array(encoded), encoded.tolist():
        assert_same_glm(make_model(family).fit(features, y), expected)
    single = make_model(family).fit(encoded.astype(np.float32), y)
    assert single.coef_.dtype == single.intercept_.dtype == np.float32
    assert getattr(single, "predict_proba", single.predict)(encoded.astype(np.float32)).dtype == np.float32


@pytest.mark.parametrize("family", ["binomial", "multinomial", "gamma"])
def test_warm_start_keeps_the_optimum(family):
    X, y, _ = make_glm_data(family)
    model = make_glm(family, warm_start=True, l1_ratio=0.5).fit(X, y)
    expected = clone(model).fit(X, y)
    assert_same_glm(model.fit(X, y), expected)
    assert np.all(model.n_iter_ == 1)
    assert_same_glm(model.fit(X[:, :3], y), clone(model).fit(X[:, :3], y))


def test_iteration_limit_warns():
    with pytest.warns(ConvergenceWarning, match="max_iter"):
        riata.LogisticRegression(max_iter=1).fit(*load_breast_cancer(return_X_y=True))


def test_log_probabilities_are_finite_at_extreme_scores():
    model = riata.LogisticRegression().fit(X4, [0, 0, 1, 1])
    X = as_column(-1e4, 1e4)
    assert_allclose(model.predict_log_proba(X).min(axis=1), -abs(model.decision_function(X)))
    assert_array_equal(model.predict_proba(X), np.eye(2))


def test_link_of_a_fitted_model_survives_set_params():
    model = riata.TweedieRegressor(power=1.5).fit(X4, [1, 2, 2, 5])
    expected = model.predict(X4)
    assert_array_equal(model.set_params(power=0).predict(X4), expected)


@pytest.mark.parametrize("family", FAMILIES)
def test_path_matches_single_fits(family):
    X, y, offset = make_glm_data(family)
    power = 1.5 if family == "tweedie" else None
    path = riata.fit_path(X, y, family=family, power=power, offset=offset, l1_ratio=0.7, alphas=6)
    assert path.n_nonzero[..., 0].sum() == 0 < path.n_nonzero[..., 1].sum()
    assert_allclose(path.r2[..., 0], 0, atol=1e-9)
    has_classes = path.classes is not None
    model = make_glm(family, l1_ratio=0.7, alpha=path.alphas[3] * (len(y) if has_classes else 1))
    model.fit(X, y, offset=offset)
    assert_allclose(path.coefs[..., 3, :], model.coef_.squeeze(), atol=1e-7)
    means = (model.predict_proba if has_classes else model.predict)(X, offset=offset)
    assert_allclose(
        path.predict(X, offset=offset)[..., 3], means[:, 1] if family == "binomial" else means, rtol=1e-6
    )
    if not has_classes:
        assert path.r2[3] == pytest.approx(model.score(X, y, offset=offset))
    with pytest.raises(ValueError, match="fitted with an offset"):
        path.predict(X)


def test_gaussian_path_with_offset_fits_the_difference():
    X, y, offset = make_glm_data("gamma")
    path, expected = riata.fit_path(X, y, offset=offset, alphas=5), riata.fit_path(X, y - offset, alphas=5)
    assert_allclose(path.predict(X, offset=offset), expected.predict(X) + offset[:, None], atol=1e-7)


@pytest.mark.parametrize("scale", [1e-4, 1e4])
def test_ridge_grid_runs_from_null_model_to_maximum_likelihood(scale):
    X, y, _ = make_glm_data("poisson")
    path = riata.fit_path(X * scale, y, family="poisson", l1_ratio=0, alphas=5)
    assert path.r2[0] < 0.02
    assert path.r2[-1] == pytest.approx(riata.PoissonRegressor(alpha=0).fit(X, y).score(X, y), rel=1e-3)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"family": "binomial"}, "requires 2 classes; got 3"),
        ({"family": "tweedie"}, "requires power"),
        ({"family": "poisson", "power": 1.5}, "power applies only"),
        ({"family": "logistic"}, "'family' parameter"),
    ],
)
def test_invalid_family_raises(arguments, message):
    with pytest.raises(ValueError, match=message):
        riata.fit_path(X4, [0, 1, 2, 1], **arguments)
