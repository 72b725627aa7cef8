"""`feature_groups` through the public interface. ``solvers/test_group_properties.py`` checks the solver."""

import numpy as np
import pandas as pd
import pytest
from group_oracle import GroupObjective
from sample_data import make_data, make_round_robin_splits
from sklearn.metrics import mean_poisson_deviance

import riata

pytestmark = pytest.mark.filterwarnings("error")

LABELS = np.array([3, 3, 3, 1, 2, 7, 1, 7])


@pytest.fixture
def table(rng):
    """A frame with two categorical columns, its one-hot encoding, and a target that depends on one."""
    frame = pd.DataFrame(rng.normal(size=(300, 2)), columns=["a", "b"])
    frame.insert(1, "city", pd.Categorical(rng.choice(list("wxyz"), 300)))
    frame["color"] = pd.Categorical(rng.choice(list("pqr"), 300))
    encoded = np.hstack([pd.get_dummies(frame[[name]]).to_numpy(float) for name in frame])
    return frame, encoded, frame["a"].to_numpy() + 2 * encoded[:, 1] + rng.normal(size=300)


def test_orthogonal_design_has_closed_form():
    model = riata.Lasso(1 / np.sqrt(2), feature_groups=[0, 1, 0, 1], fit_intercept=False)
    model.fit(2 * np.eye(4), [6, 0.6, 8, 0.8])
    np.testing.assert_allclose(model.coef_, [2.4, 0, 3.2, 0], rtol=1e-14, atol=0)


def test_permuting_columns_permutes_coefficients(rng):
    (X, y), order = make_data(), rng.permutation(8)
    expected = riata.Lasso(0.3, feature_groups=LABELS).fit(X, y).coef_
    actual = riata.Lasso(0.3, feature_groups=LABELS[order]).fit(X[:, order], y).coef_
    np.testing.assert_allclose(actual, expected[order], atol=1e-8)


@pytest.mark.parametrize("labels", [range(8), [None] * 8, [np.nan] * 8, [pd.NA] * 8, {}, "categorical"])
def test_groups_of_one_give_the_lasso(labels):
    X, y = make_data()
    expected = riata.Lasso(0.1).fit(X, y).coef_
    np.testing.assert_array_equal(riata.Lasso(0.1, feature_groups=labels).fit(X, y).coef_, expected)


def test_standardize_equals_fit_on_scaled_columns():
    X, y = make_data()
    X = X * np.geomspace(1e-3, 1e3, 8)
    model = riata.ElasticNet(0.2, feature_groups=LABELS, standardize=True).fit(X, y)
    expected = riata.ElasticNet(0.2, feature_groups=LABELS).fit(X / X.std(axis=0), y).coef_
    np.testing.assert_allclose(model.coef_ * X.std(axis=0), expected, atol=1e-8)


def test_excluding_a_column_equals_dropping_it():
    X, y = make_data()
    model = riata.Lasso(0.1, feature_groups=LABELS, penalty_factor=[np.inf, *[1] * 7]).fit(X, y)
    expected = riata.Lasso(0.1, feature_groups=LABELS[1:]).fit(X[:, 1:], y).coef_
    np.testing.assert_allclose(model.coef_, [0, *expected], atol=1e-8)


def test_path_that_ends_at_zero_reaches_least_squares():
    X, y = make_data()
    path = riata.fit_path(X, y, alphas=[1.0, 0.1, 0.0], feature_groups=LABELS)
    np.testing.assert_allclose(path.coefs[-1], riata.LinearRegression().fit(X, y).coef_, atol=1e-8)


def test_warm_start_with_a_partly_zero_group(rng):
    X, y = make_data(n=30, p=400)
    labels = np.arange(400) % 50
    model = riata.Lasso(0.1, warm_start=True, tol=1e-10).fit(X, y).set_params(feature_groups=labels).fit(X, y)
    assert GroupObjective(X, y, alpha=0.1, feature_groups=labels).compute_kkt_violation(model.coef_) <= 1e-8


@pytest.mark.parametrize(
    ("feature_groups", "labels"),
    [
        ("categorical", [0, 1, 1, 1, 1, 2, 3, 3, 3]),
        (["g", "h", "g", None], [0, 1, 1, 1, 1, 0, 2, 3, 4]),
        ({"a": "g", "city": "g", "color=p": 5, "color=r": 5}, [0, 0, 0, 0, 0, 1, 2, 3, 2]),
        (pd.Series({"b": 1, "color": 1}), [0, 2, 3, 4, 5, 1, 1, 1, 1]),
    ],
)
def test_frame_gives_the_model_of_its_encoding(table, feature_groups, labels):
    frame, encoded, y = table
    objective = GroupObjective(encoded, y, alpha=0.02, feature_groups=labels)
    model = riata.Lasso(0.02, feature_groups=feature_groups)
    assert objective.compute_kkt_violation(model.fit(frame, y).coef_) <= 1e-8
    batches = [(frame[start : start + 100], y[start : start + 100]) for start in (0, 100, 200)]
    assert objective.compute_kkt_violation(model.fit_batches(batches).coef_) <= 1e-8


def test_categorical_column_enters_or_leaves_whole(table):
    frame, _, y = table
    coefs = riata.fit_path(frame, y, feature_groups="categorical").coefs
    for levels in coefs[:, 1:5], coefs[:, 6:]:
        assert set(np.count_nonzero(levels, axis=1)) == {0, levels.shape[1]}
        np.testing.assert_allclose(levels.sum(axis=1), 0, atol=1e-7)


@pytest.mark.parametrize("shape", [(90, 8), (45, 304)])
@pytest.mark.parametrize("target_count", [None, 2])
def test_cross_validation_equals_refits(shape, target_count):
    X, y = make_data(*shape, target_count=target_count)
    options = {"feature_groups": np.arange(shape[1]) % (shape[1] // 4), "standardize": True, "tol": 1e-12}
    splits, prefix = make_round_robin_splits(shape[0], 3), "MultiTask" if target_count else ""
    model = getattr(riata, f"{prefix}ElasticNetCV")(alphas=4, eps=0.05, cv=splits, **options).fit(X, y)
    for alpha, errors in zip(model.alphas_, model.mse_path_, strict=True):
        refit = getattr(riata, f"{prefix}ElasticNet")(alpha, **options)
        expected = [np.mean((refit.fit(X[a], y[a]).predict(X[b]) - y[b]) ** 2) for a, b in splits]
        np.testing.assert_allclose(errors, expected, rtol=1e-7)


def test_glm_cross_validation_equals_refits(table):
    frame, _, y = table
    counts, splits = np.exp(y / 2).round(), make_round_robin_splits(300, 3)
    options = {"feature_groups": "categorical", "l1_ratio": 0.9, "standardize": True, "tol": 1e-10}
    model = riata.PoissonRegressorCV(alphas=3, eps=0.05, cv=splits, **options).fit(frame, counts)
    for alpha, deviances in zip(model.alphas_, model.deviance_path_, strict=True):
        for (train, test), deviance in zip(splits, deviances, strict=True):
            refit = riata.PoissonRegressor(alpha=alpha, **options).fit(frame.iloc[train], counts[train])
            expected = mean_poisson_deviance(counts[test], refit.predict(frame.iloc[test]))
            assert deviance == pytest.approx(expected, rel=1e-7)


def test_glm_stream_gives_the_model_of_its_rows(table):
    frame, _, y = table
    model = riata.LogisticRegression(alpha=10.0, l1_ratio=1.0, feature_groups="categorical")
    expected = model.fit(frame, y > 0).coef_
    model.fit_batches([(frame[:120], y[:120] > 0), (frame[120:], y[120:] > 0)])
    np.testing.assert_allclose(model.coef_, expected, atol=1e-7)
    assert expected[0, 1:5].all()
    assert not expected[0, 6:].any()


def test_multinomial_model_rejects_groups(table):
    model = riata.LogisticRegression(l1_ratio=1.0, feature_groups="categorical")
    with pytest.raises(ValueError, match=r"feature_groups .* multinomial"):
        model.fit(table[0], np.arange(300) % 3)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"positive": True}, "column 'city=w' and column 'city=x' in one group, so they cannot have bounds"),
        ({"upper_bounds": {"color=p": 1}}, "column 'color=p' and column 'color=q' .* cannot have bounds"),
        ({"penalty_factor": {"city=y": 2}}, "column 'city=y' in one group, so their penalty_factor must"),
        ({"feature_groups": [0, 1]}, r"feature_groups has shape \(2,\), but X has 4 features"),
        ({"feature_groups": {"town": 0}}, r"names columns that X does not have: \['town'\]"),
        ({"feature_groups": {"pair": ["a", "b"]}}, "a dict from column name to label"),
        ({"feature_groups": [[0, 1], [2, 3]]}, "one label for each column"),
        ({"feature_groups": [[0], [1, 2, 3]]}, "one label for each column"),
        ({"feature_groups": "category"}, "one label for each column"),
        ({"feature_groups": 2}, "one label for each column"),
    ],
)
def test_invalid_groups_raise(table, options, message):
    frame, _, y = table
    with pytest.raises(ValueError, match=message):
        riata.Lasso(**({"feature_groups": "categorical"} | options)).fit(frame, y)
