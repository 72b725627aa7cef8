"""Streams and Dask collections give the in-memory GLM, including its folds."""

import numpy as np
import pandas as pd
import pytest
from glm_samples import FAMILIES, assert_same_glm, make_glm, make_glm_cv, make_glm_data
from numpy.testing import assert_allclose, assert_array_equal
from sample_data import make_integer_weights, split_into_batches
from sklearn.base import clone
from sklearn.model_selection import KFold, StratifiedKFold, TimeSeriesSplit

import riata
from riata._model_selection import partition_folds

dask = pytest.importorskip("dask")
da = pytest.importorskip("dask.array")
dd = pytest.importorskip("dask.dataframe")

BOUNDARIES = [1, 1, 70, 200]
CHUNKS = (1, 0, 139, 100)


@pytest.fixture(autouse=True)
def _use_synchronous_scheduler():
    with dask.config.set(scheduler="synchronous"):
        yield


def make_table(family):
    """Sorted by y, so that a batch holds only some of the classes and levels."""
    X, y, offset = make_glm_data(family)
    table = pd.DataFrame(
        {"x0": X[:, 0], "x1": X[:, 1], "y": y, "w": make_integer_weights(len(y)), "o": offset}
    )
    table = table.sort_values("y", kind="stable", ignore_index=True)
    return table.assign(level=pd.Categorical(np.digitize(X[:, 2], [0, 1]) + 3 * (table.index == 239)))


def fit_table(model, table):
    return clone(model).fit(table[["x0", "x1", "level"]], table["y"], table["w"], offset=table["o"])


@pytest.mark.parametrize("family", FAMILIES)
@pytest.mark.parametrize("make_model", [make_glm, make_glm_cv])
def test_stream_matches_memory(family, make_model):
    X, y, offset = make_glm_data(family)
    weights = make_integer_weights(len(y))
    model = make_model(family, standardize=True, **{"class_weight": "balanced"} if "nomial" in family else {})
    batches = split_into_batches(X, y, weights, offset, boundaries=BOUNDARIES)
    assert_same_glm(clone(model).fit_batches(lambda: iter(batches)), model.fit(X, y, weights, offset=offset))


@pytest.mark.parametrize(
    "cv",
    [4, KFold(3), KFold(3, shuffle=True, random_state=0), StratifiedKFold(7, shuffle=True, random_state=0)],
)
def test_stream_has_the_folds_of_scikit_learn(cv):
    X, y, _ = make_glm_data("multinomial")
    model = make_glm_cv("multinomial", cv=cv, scoring="accuracy")
    assert_same_glm(
        clone(model).fit_batches(split_into_batches(X, y, boundaries=BOUNDARIES)), model.fit(X, y)
    )


def test_shuffled_folds_of_a_long_stream_do_not_depend_on_its_batches(monkeypatch):
    monkeypatch.setattr(partition_folds, "MAX_PERMUTED_ROW_COUNT", 10)
    X, y, _ = make_glm_data("binomial")
    model = make_glm_cv("binomial", cv=StratifiedKFold(3, shuffle=True, random_state=0))
    expected = clone(model).fit_batches([(X, y)])
    assert_same_glm(model.fit_batches(split_into_batches(X, y, boundaries=BOUNDARIES)), expected)


@pytest.mark.parametrize("family", ["binomial", "poisson"])
def test_stream_of_frames_discovers_classes_and_levels(family):
    table = make_table(family)
    frames = [frame for (frame,) in split_into_batches(table, boundaries=BOUNDARIES)]
    model = make_glm(family).fit_batches(frames, target="y", weight="w", offset="o")
    assert model.categories_ == {"level": sorted(set(table["level"]))}
    assert_same_glm(model, fit_table(model, table))


def test_stream_in_a_new_order_on_each_pass_is_accepted_without_folds():
    X, y, _ = make_glm_data("poisson")
    rng = np.random.default_rng(0)

    def shuffle_rows():
        order = rng.permutation(len(y))
        return split_into_batches(X[order], y[order], boundaries=[100])

    assert_same_glm(make_glm("poisson").fit_batches(shuffle_rows), make_glm("poisson").fit(X, y))
    with pytest.raises(ValueError, match="source changed in pass 3"):
        make_glm_cv("poisson").fit_batches(shuffle_rows)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda X, y: (X[1:], y[1:]), "239 rows, and 240"),
        (lambda X, y: (X + 1e-6 * np.eye(*X.shape), y), "values"),
        (lambda X, y: (X, np.roll(y, 1)), "values"),
        (lambda X, y: (X, np.where(y == "oak", "fir", y)), "label 'fir'"),
    ],
)
def test_source_that_changes_raises(change, message):
    X, y, _ = make_glm_data("binomial")
    passes, model = iter([[(X, y)]] * 2), make_glm("binomial")
    with pytest.raises(ValueError, match=f"source changed in pass 3.*{message}"):
        model.fit_batches(lambda: next(passes, [change(X, y)]))
    assert not hasattr(model, "coef_")


def test_invalid_sources_raise():
    X, y, offset = make_glm_data("poisson")
    model, iterator = make_glm("poisson"), iter([(X, y)])
    with pytest.raises(TypeError, match="only once"):
        model.fit_batches(iterator)
    with pytest.raises(ValueError, match="exhausted"):
        model.fit_batches(lambda: iterator)
    with pytest.raises(ValueError, match=r"Batch 1.*Only some batches have an offset"):
        model.fit_batches([(X, y), (X, y, None, offset)])
    with pytest.raises(ValueError, match=r"Batch 1.*X contains NaN in column 0"):
        model.fit_batches([(X, y), (X * np.nan, y)])
    with pytest.raises(ValueError, match="cv must be a number of folds or a KFold"):
        make_glm_cv("poisson", cv=TimeSeriesSplit()).fit_batches([(X, y)])
    with pytest.raises(ValueError, match="scoring must be"):
        make_glm_cv("binomial", scoring="roc_auc").fit_batches([(X, y)])


@pytest.mark.parametrize("family", ["multinomial", "tweedie"])
def test_dask_arrays_fit_predict_and_score(family):
    X, y, offset = make_glm_data(family)
    weights, lazy_X, lazy_y = (
        make_integer_weights(len(y)),
        da.from_array(X, (CHUNKS, 3)),
        da.from_array(y, 130),
    )
    expected = make_glm_cv(family).fit(X, y, weights, offset=offset)
    model = make_glm_cv(family).fit(lazy_X, lazy_y, weights, offset=da.from_array(offset, 200))
    assert_same_glm(model, expected)
    for method in ["predict"] + ["predict_proba", "decision_function"] * (family == "multinomial"):
        predictions = getattr(model, method)(lazy_X, offset=offset)
        assert dask.is_dask_collection(predictions)
        assert predictions.compute().ravel().tolist() == pytest.approx(
            getattr(model, method)(X, offset=offset).ravel().tolist()
        )
    score = model.score(lazy_X, lazy_y, weights, offset=offset)
    assert score == pytest.approx(model.score(X, y, weights, offset=offset))
    with pytest.raises(ValueError, match="fitted with an offset"):
        model.predict(lazy_X)


def test_dask_frame_predictions_keep_the_index():
    table = make_table("binomial").set_axis(np.arange(240) * 2)
    frame, features = dd.from_pandas(table, npartitions=2), ["x0", "x1", "level"]
    model = fit_table(make_glm("binomial"), frame)
    assert_same_glm(model, fit_table(model, table))
    probabilities = model.predict_proba(frame[features], offset=frame["o"]).compute()
    assert_array_equal(probabilities.index, table.index)
    assert_allclose(probabilities, model.predict_proba(table[features], offset=table["o"]))
    ridge = riata.RidgeClassifier().fit(frame[features], frame["y"])
    expected = riata.RidgeClassifier().fit(table[features], table["y"])
    assert_array_equal(ridge.predict(frame[features]).compute(), expected.predict(table[features]))
    assert ridge.score(frame[features], frame["y"]) == expected.score(table[features], table["y"])


def test_dask_path():
    X, y, _ = make_glm_data("binomial")
    path = riata.fit_path(da.from_array(X, (120, -1)), y, family="binomial", alphas=3)
    assert_allclose(path.coefs, riata.fit_path(X, y, family="binomial", alphas=3).coefs, atol=1e-8)


def test_dask_collection_that_changes_is_persisted():
    X, y, _ = make_glm_data("poisson")
    rng, evaluations = np.random.default_rng(0), []

    def add_noise():
        evaluations.append(X + rng.normal(size=X.shape))
        return evaluations[-1]

    model = make_glm("poisson").fit(da.from_delayed(dask.delayed(add_noise)(), X.shape, float), y)
    assert_same_glm(model, clone(model).fit(evaluations[-1], y))
