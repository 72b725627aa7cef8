"""`summary`: its values against their definitions, and its text and HTML."""

import pickle
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sample_data import make_data
from sample_tables import MODEL_CASES, fit_model_case, make_table
from sklearn.exceptions import NotFittedError

import riata


@pytest.mark.parametrize("case", MODEL_CASES)
def test_every_model_lists_each_coefficient(case):
    X, signal = make_table()
    model = fit_model_case(case, X, signal)
    summary = model.summary()
    table, coef = summary.to_frame(), np.atleast_2d(model.coef_)
    one_hot = pd.concat([pd.get_dummies(X[[name]], dummy_na=True) for name in X], axis=1).astype(float)
    assert table["feature"].tolist() == model.coef_names_.tolist() * len(coef)
    assert_array_equal(table["coef"], coef.ravel())
    assert_allclose(table["standardized_coef"], (coef * one_hot.std(ddof=0).to_numpy()).ravel())
    assert repr(summary).startswith(f"{type(model).__name__}: {np.count_nonzero(coef)} of {coef.size} ")
    assert "area" in "".join(ElementTree.fromstring(summary._repr_html_()).itertext())


@pytest.mark.parametrize("standardize", [False, True])
def test_standardized_coefficients_use_weights_from_rows_or_moments(standardize, rng):
    X, y = make_data()
    X[:, 7], weights = 5.0, rng.uniform(0, 2, len(y))
    standard_deviations = np.sqrt(np.cov(X.T, aweights=weights, ddof=0).diagonal())
    model = riata.Ridge(standardize=standardize, fit_intercept=False)
    for summary in (model.fit(X, y, weights).summary(), model.fit_batches([(X, y, weights)]).summary()):
        assert_allclose(summary.standardized_coef, model.coef_ * standard_deviations, atol=1e-12)
        assert summary.intercept is None


@pytest.mark.parametrize("rule", ["min", "1se"])
def test_cross_validated_values(rule):
    X, y = make_data()
    model = riata.LassoCV(rule=rule, alphas=30, penalty_factor=[1] * 7 + [np.inf]).fit(X, y)
    summary, (index,) = model.summary(), np.flatnonzero(model.alphas_ == model.alpha_)
    assert summary.alpha == model.alpha_
    assert summary.cv_error == pytest.approx(model.mse_path_[index].mean())
    assert summary.cv_se == pytest.approx(model.mse_path_[index].std(ddof=1) / np.sqrt(5))
    assert summary.effective_df == pytest.approx(1 + np.count_nonzero(model.coef_))
    expected = [model.alphas_[curve != 0].max(initial=0) or np.nan for curve in model.path_.coefs.T]
    assert_array_equal(summary.entry_alpha, expected)


def test_text():
    X = pd.DataFrame(np.kron(np.eye(3), [[1], [-1]]) * [1, 10, 1], columns=["small", "large", "unused"])
    model = riata.LassoCV(alphas=[4.0, 0.5], cv=[(range(6), range(6))]).fit(X, X @ [2.5, 0.515, 0] + 7)
    assert repr(model.summary(X)).splitlines() == [
        "LassoCV: 2 of 3 coefficients are non-zero",
        "intercept     7",
        "alpha         0.5",
        "l1_ratio      1",
        "CV error      0.7575 (mean squared error)",
        "effective df  3",
        "",
        "feature  coef  standardized_coef  entry_alpha",
        "large     0.5              2.887            4",
        "small       1             0.5774          0.5",
        "unused      0                  0",
        "The CV error is lowest at the smallest alpha of the grid, so a smaller alpha may be better.",
    ]


@pytest.mark.parametrize("cls", [riata.LassoCV, riata.RidgeCV])
def test_automatic_grid_does_not_suggest_smaller_alpha(cls):
    X, _ = make_data()
    (notice,) = cls(alphas="auto").fit(X, X.sum(axis=1)).summary().notices
    assert notice.endswith("smallest alpha of the grid, so regularization does not lower it.")


def test_effective_df_is_bounded_without_data():
    X, y = make_data()
    model = riata.Ridge(30).fit(X, y)
    assert model.summary().effective_df is None
    assert "at most 9; summary(X)" in repr(model.summary())
    assert model.summary(X).effective_df == riata.effective_df(model, X)
    moments = riata.Moments.from_data(X, y)
    assert model.summary(moments).effective_df == pytest.approx(riata.effective_df(model, X))
    assert riata.LinearRegression().fit(np.c_[X, X], y).summary().effective_df == 9


@pytest.mark.parametrize("backend", ["pandas", "polars", "pyarrow"])
def test_many_targets_are_truncated_only_in_print(backend, rng):
    X, Y = make_data(target_count=10)
    Y[:, :3] = rng.normal(size=(len(Y), 3))
    model = riata.RidgeCV([10.0, 1e6], alpha_per_target=True).fit(X, Y)
    summary = model.summary()
    assert_allclose(summary.cv_error, -model.best_score_)
    assert np.asarray(summary.to_frame(backend)["target"]).tolist() == np.repeat(range(10), 8).tolist()
    assert "and 4 more" in repr(summary)
    assert "not shown: 50 non-zero." in repr(summary)
    assert f"smallest alpha of the grid for {np.sum(model.alpha_ == 10)} of 10 targets" in repr(summary)


def test_names_stay_text():
    X, y = make_data(p=3)
    names = ["<script>&amp;", "$a_b$", "red\x1b[31m\nline"]
    summary = riata.Ridge().fit(pd.DataFrame(X, columns=names), y).summary()
    document = ElementTree.fromstring(summary._repr_html_())
    cells = {"".join(cell.itertext()) for cell in document.iter("td")}
    assert cells > {"<script>&amp;", "$a_b$", r"red\x1b[31m\nline"}
    assert all(text.count("$") < 2 for text in document.itertext())
    assert r"red\x1b[31m\nline" in repr(summary)
    assert summary.to_frame()["feature"].tolist() == names


@pytest.mark.parametrize("release", ["0.1.0", "e495971"])
def test_model_of_earlier_release_shows_what_it_has(release):
    models = pickle.loads((Path(__file__).parents[1] / "fixtures" / release / "models.pickle").read_bytes())
    for model in models.values():
        summary = model.summary()
        assert_array_equal(summary.coef, model.coef_)
        assert (summary.standardized_coef is not None) == getattr(model, "standardize", False)
        assert (summary.cv_error is not None) == hasattr(model, "path_")
        assert "coefficients are non-zero" in repr(summary)


def test_unfitted_model_is_rejected():
    with pytest.raises(NotFittedError):
        riata.LassoCV().summary()


def test_classifier_names_its_family_and_classes():
    X, signal = make_table()
    lines = repr(fit_model_case("LogisticRegression-2", X, signal).summary()).splitlines()
    assert lines[1:3] == ["family          binomial, logit link", "positive class  low"]
    model = fit_model_case("LogisticRegressionCV-4", X, signal)
    assert (
        model.summary().to_frame()["class"].tolist() == model.classes_.repeat(model.coef_.shape[1]).tolist()
    )


def test_average_of_folds_has_no_values_from_path():
    X, signal = make_data()
    model = riata.LogisticRegressionCV(alphas=[9, 1], refit=False, scoring="neg_log_loss").fit(X, signal > 2)
    summary = model.summary()
    assert (summary.alpha, summary.cv_error, summary.effective_df) == (model.alpha_, None, None)


def test_multi_task_summary_does_not_suggest_a_call_that_raises(rng):
    X = rng.normal(size=(30, 3))
    assert "summary(X)" not in str(riata.MultiTaskLasso(0.1).fit(X, X[:, :2]).summary())
