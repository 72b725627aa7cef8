"""`save` and `load` preserve predictions bit for bit, and reject every file that they cannot trust."""

import hashlib
import json
import os
import pickle
import sys

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal, assert_equal
from sample_data import make_data
from sample_tables import MODEL_CASES, fit_model_case, list_prediction_methods, make_table
from sklearn.exceptions import NotFittedError
from sklearn.model_selection import KFold
from sklearn.pipeline import make_pipeline

import riata


@pytest.fixture
def path(tmp_path):
    return tmp_path / "model.json"


def save_and_load(model, path):
    riata.save(model, path)
    return riata.load(path)


def assert_identical_predictions(loaded, model, X, **params):
    assert type(loaded) is type(model)
    for method in list_prediction_methods(model):
        assert_array_equal(*(getattr(each, method)(X, **params) for each in (loaded, model)), strict=True)


def rewrite_file(path, edit):
    """Applies ``edit`` to the file's document, and computes the checksum as docs/production.md specifies."""
    document = json.loads(path.read_bytes())
    del document["sha256"]
    edit(document)
    path.write_text(
        json.dumps(document | {"sha256": hashlib.sha256(json.dumps(document).encode()).hexdigest()})
    )


@pytest.mark.parametrize("is_categorical", [True, False], ids=["categorical", "float32"])
@pytest.mark.parametrize("case", MODEL_CASES)
def test_every_model_keeps_predictions_parameters_and_summary(case, is_categorical, path):
    X, signal = make_table()
    X = X if is_categorical else X[["area", "rooms"]].to_numpy(np.float32)
    model = fit_model_case(case, X, signal)
    loaded = save_and_load(model, path)
    assert_identical_predictions(loaded, model, X)
    assert_identical_predictions(loaded, model, X[:1])
    assert loaded.get_params() == model.get_params()
    assert loaded.categories_ == model.categories_
    assert repr(loaded.summary()) == repr(model.summary())
    content = path.read_bytes()
    riata.save(loaded, path)
    assert path.read_bytes() == content


@pytest.mark.parametrize(
    ("model", "target_count"),
    [(riata.LassoCV(relax=[0, 0.5], alphas="auto"), None), (riata.RidgeCV(cv=3, alpha_per_target=True), 101)],
    ids=["relax", "many_targets"],
)
def test_selected_parameters_are_preserved(model, target_count, path):
    X, y = make_data(target_count=target_count)
    loaded = save_and_load(model.fit(X, y), path)
    assert_identical_predictions(loaded, model, X)
    assert repr(loaded.summary(X)) == repr(model.summary(X))


def test_file_is_strict_json_from_which_predictions_follow(path):
    X, y = make_data()
    model = riata.LassoCV(alphas=[9.0, 0.1], lower_bounds=-np.inf, cv=[(range(40), range(40, 60))]).fit(X, y)
    assert np.isnan(save_and_load(model, path).alpha_1se_)
    fitted = json.loads(path.read_bytes(), parse_constant=pytest.fail)["fitted"]
    assert X @ fitted["coef"]["values"] + fitted["intercept"]["value"] == pytest.approx(model.predict(X))


def test_memory_order_of_coefficients_is_preserved(path):
    X, Y = make_data(p=40, target_count=5)
    model = riata.Ridge().fit(X, Y)
    model.coef_ = np.asfortranarray(model.coef_)
    assert_identical_predictions(save_and_load(model, path), model, X[:1])


def test_names_and_levels_keep_their_types(path, rng):
    levels = {
        "\ud800 é\0": [False, True],
        "type": [2**63, 2**63 + 1],
        "": [np.inf, 0.1],
        "day": pd.to_datetime(["2026-01-31", "2026-02-01"]),
        "bin": pd.interval_range(0, 2),
        "text": ["1", "nan"],
    }
    columns = [pd.Categorical.from_codes(rng.integers(-1, 2, 50), values) for values in levels.values()]
    X = pd.DataFrame(dict(enumerate(columns))).set_axis(pd.Index(levels, dtype=object), axis=1)
    model = riata.Ridge().fit(X, rng.normal(size=50))
    loaded = save_and_load(model, path)
    assert repr(loaded.categories_) == repr(model.categories_)
    assert_identical_predictions(loaded, model, X)


def test_loaded_parameters_refit_same_model(path):
    X, y = make_data(p=3)
    X = pd.DataFrame(X, columns=["a", "b", "c"])
    model = riata.RidgeCV(
        np.logspace(-1, 1, 3),
        cv=np.int32(3),
        penalty_factor=pd.Series({"c": np.inf, "a": 0.0}),
        lower_bounds=(-np.inf, -0.5, -1),
        upper_bounds=pd.Series([0.5, 9, 9]),
    )
    assert_equal(save_and_load(model.fit(X, y), path).fit(X, y).coef_, model.coef_)


@pytest.mark.parametrize(
    ("name", "value"), [("cv", KFold(3)), ("cv", [([0, 1], [2, 3])]), ("scoring", lambda *_, **__: 0.0)]
)
def test_object_parameter_is_placeholder_that_fit_rejects(name, value, path):
    X, y = make_data()
    model = riata.RidgeCV(**{name: value}).fit(X, y)
    loaded = save_and_load(model, path)
    assert_identical_predictions(loaded, model, X)
    with pytest.raises(ValueError, match=f"{name}.*not saved"):
        loaded.fit(X, y)


def test_failed_write_keeps_previous_file(path, monkeypatch):
    X, y = make_data()
    riata.save(riata.Ridge().fit(X, y), path)

    def raise_disk_full(descriptor):
        raise OSError("No space left on device")

    monkeypatch.setattr(os, "fsync", raise_disk_full)
    with pytest.raises(OSError, match="No space"):
        riata.save(riata.Lasso().fit(X, y), path)
    assert list(path.parent.iterdir()) == [path]
    assert type(riata.load(path)) is riata.Ridge


def test_replaced_file_keeps_permissions_and_error_names_destination(path):
    model = riata.Ridge().fit(*make_data())
    path.touch(0o600)
    mode = path.stat().st_mode
    riata.save(model, path)
    assert path.stat().st_mode == mode
    with pytest.raises(FileNotFoundError, match=r"missing.+model\.json"):
        riata.save(model, path.parent / "missing" / path.name)


def test_every_truncation_and_changed_byte_is_rejected_or_harmless(path):
    X, y = make_data(p=1)
    model = riata.LinearRegression().fit(X, y)
    riata.save(model, path)
    content = path.read_bytes().rstrip()
    for index in range(0, len(content), 2):
        path.write_bytes(content[:index])
        with pytest.raises(ValueError, match=r"Cannot load a model from .*model\.json.*truncated"):
            riata.load(path)
        path.write_bytes(content[:index] + bytes([content[index] ^ 1]) + content[index + 1 :])
        try:
            loaded = riata.load(path)
        except ValueError:
            continue
        assert_identical_predictions(loaded, model, X)  # a 17th digit may not change a float


def test_reformatted_file_loads(path):
    X, y = make_data()
    model = riata.Lasso(0.1).fit(X, y)
    riata.save(model, path)
    path.write_text(json.dumps(json.loads(path.read_bytes()), indent=2), newline="\r\n", encoding="utf-8-sig")
    assert_identical_predictions(riata.load(path), model, X)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (pickle.dumps(riata.Ridge()), "not a JSON file"),
        (b"[1, 2]", "not written by riata.save"),
        (b'{"format": "riata-moments"}', "not written by riata.save"),
        (b'{"format": "riata-model", "version": 2}', "2, is newer than 1; upgrade riata"),
        (b'{"format": "riata-model", "version": "1"}', "positive integer"),
        (b"[" * 1_000_000, "Cannot load a model"),
    ],
    ids=["pickle", "list", "format", "newer", "version", "nested"],
)
def test_foreign_or_newer_file_is_rejected(content, message, path):
    path.write_bytes(content)
    with pytest.raises(ValueError, match=message):
        riata.load(path)


class RidgeSubclass(riata.Ridge):
    pass


@pytest.mark.parametrize(
    ("section", "key", "value", "message"),
    [
        (None, "estimator", "tabnanny.check", "no estimator 'tabnanny.check'"),
        (None, "estimator", "RidgeSubclass", "no estimator"),
        (None, "estimator", "LinearModel", "no estimator"),
        (None, "fitted", [], "wrong type"),
        ("parameters", "__class__", 1, "no parameter '__class__'"),
        ("parameters", "alpha", {"type": "tabnanny"}, "not an encoded value"),
        ("fitted", "predict", 1, "no field 'predict'"),
        ("fitted", "coef", {"type": "array", "dtype": "V8", "shape": [], "values": []}, "dtype 'V8'"),
        ("fitted", "coef", {"type": "array", "dtype": "float64", "shape": [10**12], "values": []}, "reshape"),
        ("fitted", "coef", None, "'coef'"),
        ("fitted", "n_features", 3, "'coef'"),
        ("fitted", "intercept", [1.0, 2.0], "'intercept'"),
        ("fitted", "categories", {"type": "dict", "items": [[0, ["b", "a"]]]}, "'categories'"),
    ],
)
def test_invalid_content_with_valid_checksum_is_rejected(section, key, value, message, path):
    riata.save(riata.Ridge().fit(*make_data()), path)
    rewrite_file(path, lambda document: document.get(section, document).update({key: value}))
    with pytest.raises(ValueError, match=message):
        riata.load(path)
    assert "tabnanny" not in sys.modules


def test_model_that_contains_code_is_not_saved(path):
    for model in (make_pipeline(riata.Ridge()), RidgeSubclass()):
        with pytest.raises(TypeError, match="Use pickle"):
            riata.save(model.fit(*make_data()), path)
    with pytest.raises(NotFittedError):
        riata.save(riata.Ridge(), path)
    assert not path.exists()


@pytest.mark.parametrize(
    "classes",
    [
        np.array([False, True]),
        np.array([-1, 5], np.int8),
        np.array([1, 2**63], np.uint64),
        np.array([1, 2], np.float32),
        np.array(["a", "é"], "U9"),
        np.array(["a", "b"], "T"),
        np.array(["1", "b"], object),
        np.array([b"a", b"\xff"]),
        np.array(["2026-01-01", "2026-02-01"], "datetime64[ns]"),
    ],
    ids=lambda classes: str(classes.dtype),
)
def test_classes_keep_their_dtype(classes, path):
    X, signal = make_data()
    model = riata.LogisticRegression().fit(X, classes[(signal > 2).astype(int)])
    assert_identical_predictions(save_and_load(model, path), model, X)


def test_offset_multilabel_and_sparse_models(path):
    X, signal = make_data()
    model = riata.TweedieRegressor(power=1.5).fit(X, np.exp(signal), offset=signal)
    loaded = save_and_load(model, path)
    assert_identical_predictions(loaded, model, X, offset=signal)
    with pytest.raises(ValueError, match="fitted with an offset"):
        loaded.predict(X)
    multilabel_model = riata.RidgeClassifier().fit(X, np.c_[signal > 1, signal > 3].astype(int))
    sparse_model = riata.LogisticRegression(l1_ratio=1, class_weight={True: 2}).fit(X, signal > 2).sparsify()
    for model in (multilabel_model, sparse_model):
        assert_identical_predictions(save_and_load(model, path), model, X)
