"""Plots have the correct coordinates and non-overlapping labels, and each figure renders."""

from itertools import combinations

import matplotlib
import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
from matplotlib.text import Text
from numpy.testing import assert_allclose
from oracle import Objective
from sample_data import make_data
from sample_tables import MODEL_CASES, fit_model_case, make_table
from sklearn.base import clone
from sklearn.compose import make_column_transformer
from sklearn.exceptions import NotFittedError
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer, StandardScaler
from subprocesses import run_python

import riata

pytestmark = [
    pytest.mark.filterwarnings("error::UserWarning"),
    pytest.mark.filterwarnings("error::RuntimeWarning"),
]


@pytest.fixture(autouse=True)
def _use_headless_backend():
    matplotlib.use("agg")
    yield
    plt.close("all")


def render_axes(ax):
    ax.figure.canvas.draw()
    return ax


def get_line_data(ax, label):
    (match,) = [artist for artist in ax.lines if artist.get_label().startswith(label)]
    return match.get_xydata()


def get_labeled_curves(ax, first_line=1):
    """The labeled curves of a plot. In a path plot, line 0 is the zero line."""
    return {
        name.get_text(): (name, artist)
        for name in ax.texts
        for artist in ax.lines[first_line:]
        if _ends_at_label(artist, name)
    }


def _ends_at_label(curve, name):
    return curve.get_ydata()[-1] == name.xy[1] and curve.get_color() == name.get_color()


def test_importing_riata_loads_neither_matplotlib_nor_dask():
    code = "import sys, riata; riata.plot.path; print(sorted({'matplotlib', 'dask'} & set(sys.modules)))"
    assert run_python(code).strip() == "[]"


@pytest.mark.parametrize("standardize", [False, True])
@pytest.mark.parametrize("target", [0, 1])
def test_path_draws_each_coefficient_with_its_label(standardize, target):
    X, Y = make_data(p=5, target_count=2)
    path = riata.fit_path(X, Y, standardize=standardize, penalty_factor=[1, 1, np.inf, 1, 1])
    _, provided_axes = plt.subplots()
    assert render_axes(riata.plot.path(path, target=target, ax=provided_axes)) is provided_axes
    labeled_curves = get_labeled_curves(provided_axes)
    assert set(labeled_curves) == {"x0", "x1", "x3", "x4"}
    for name, (_, curve) in labeled_curves.items():
        j = int(name[1:])
        assert_allclose(curve.get_xdata(), path.alphas)
        assert_allclose(curve.get_ydata(), path.coefs[target, :, j] * (X[:, j].std() if standardize else 1))


@pytest.mark.parametrize("l1_ratio", [0, 1])
def test_path_labels_do_not_overlap_with_10000_features(l1_ratio):
    X, y = make_data(100, 10_000, correlation=0)
    path = riata.fit_path(X, y, l1_ratio=l1_ratio, alphas=10, eps=0.05)
    ax = render_axes(riata.plot.path(path))
    ranked = np.argsort(-abs(path.coefs).sum(axis=0))
    assert {name.get_text() for name in ax.texts} == {f"x{j}" for j in ranked[:10]}
    boxes = [Text.get_window_extent(name) for name in ax.texts]
    assert not any(first.overlaps(second) for first, second in combinations(boxes, 2))
    assert all(box.x1 <= ax.figure.bbox.x1 for box in boxes)
    assert len(ax.collections[0].get_segments()) == min(1_000, path.coefs.any(axis=0).sum() - 10)
    if l1_ratio == 0:
        band, remaining_coefs = ax.collections[1].get_paths()[0].vertices[:, 1], path.coefs[:, ranked[1_010:]]
        assert_allclose([band.min(), band.max()], [remaining_coefs.min(), remaining_coefs.max()])


@pytest.mark.parametrize("alphas", [[0.1], [0.0], [1.0, 0.1, 0.0], [100.0, 50.0], [0.1, 0.1]])
def test_axis_limits_contain_degenerate_grids(alphas):
    model = riata.LassoCV(alphas=alphas).fit(*make_data())
    for draw in (riata.plot.path, riata.plot.cv):
        low, high = sorted(render_axes(draw(model)).get_xlim())
        assert low <= min(alphas) <= max(alphas) <= high


def test_cv_shows_curve_error_band_selected_alphas_and_nonzero_counts():
    model = riata.LassoCV().fit(*make_data())
    ax = render_axes(riata.plot.cv(model))
    mean, se = model.mse_path_.mean(axis=1), model.mse_path_.std(axis=1, ddof=1) / np.sqrt(5)
    assert_allclose(ax.lines[0].get_xydata(), np.column_stack([model.alphas_, mean]))
    band = ax.collections[0].get_paths()[0].vertices
    for alpha, low, high in zip(model.alphas_, mean - se, mean + se, strict=True):
        edges = band[band[:, 0] == alpha, 1]
        assert_allclose([edges.min(), edges.max()], [low, high])
    assert get_line_data(ax, "alpha_min")[0, 0] == model.alpha_min_
    assert get_line_data(ax, "alpha_1se")[0, 0] == model.alpha_1se_
    (top,) = ax.child_axes
    counts = dict(zip(model.alphas_, np.count_nonzero(model.path_.coefs, axis=1), strict=True))
    assert [int(text.get_text()) for text in top.get_xticklabels()] == [
        counts[tick] for tick in top.get_xticks()
    ]


def test_cv_of_one_target_among_several():
    X, Y = make_data(target_count=2)
    alphas = np.geomspace(0.01, 100, 9)
    ax = render_axes(riata.plot.cv(riata.RidgeCV(alphas, alpha_per_target=True).fit(X, Y), target=1))
    single_target_model = riata.RidgeCV(alphas).fit(X, Y[:, 1])
    assert_allclose(ax.lines[0].get_ydata(), single_target_model.path_.cv_mean)
    assert get_line_data(ax, "alpha_min")[0, 0] == single_target_model.alpha_


def test_cv_of_one_split_has_no_band():
    model = riata.LassoCV(cv=[(np.arange(40), np.arange(40, 60))]).fit(*make_data())
    ax = render_axes(riata.plot.cv(model))
    assert not ax.collections
    assert not any("alpha_1se" in text.get_text() for text in ax.get_legend().get_texts())


@pytest.mark.parametrize(
    "model",
    [
        riata.Ridge(40),
        riata.Lasso(0.3),
        riata.ElasticNet(0.4, fit_intercept=False),
        riata.ElasticNet(0.4, standardize=True, penalty_factor=[1, 0.5]),
        riata.LassoCV(rule="1se"),
    ],
    ids=repr,
)
def test_geometry_draws_two_level_sets_that_touch_at_solution(model, rng):
    X, y = make_data(p=2)
    X[:, 1] *= 3
    weights = rng.uniform(0.5, 2, len(y))
    model = clone(model).fit(X, y, weights)
    ax = render_axes(riata.plot.geometry(model, X, y, sample_weight=weights))
    objective = Objective.from_model(model, X, y, weights)
    loss = Objective(X, y, alpha=0, sample_weight=weights, fit_intercept=model.fit_intercept)

    assert_allclose(get_line_data(ax, "solution")[0] / model.scale_, model.coef_)
    assert loss.compute_kkt_violation(get_line_data(ax, "least squares")[0] / model.scale_) < 1e-9
    contour, outline = get_line_data(ax, "loss contour") / model.scale_, ax.patches[0].get_xy() / model.scale_
    assert_allclose([loss.compute_value(w) for w in contour[::20]], loss.compute_value(model.coef_))
    assert all(ax.viewLim.contains(*point) for point in np.vstack([contour, outline]) * model.scale_)
    penalties = [objective.compute_value(w) - loss.compute_value(w) for w in outline[::20]]
    assert_allclose(penalties, objective.compute_value(model.coef_) - loss.compute_value(model.coef_))


@pytest.mark.parametrize("mixing_matrix", [[[1, 0], [0, 1]], [[1, 1], [0, 0]], [[1, 0], [0, 0]]])
@pytest.mark.parametrize(
    "model",
    [
        riata.LinearRegression(),
        riata.Lasso(100),
        riata.Lasso(100, penalty_factor=[0, 1]),
        riata.Lasso(0.1, penalty_factor=[0, 1]),
        riata.Ridge(upper_bounds=0.2),
    ],
    ids=repr,
)
def test_geometry_axis_limits_contain_degenerate_solutions(model, mixing_matrix):
    X, y = make_data(p=2)
    X = X @ mixing_matrix
    ax = render_axes(riata.plot.geometry(clone(model).fit(X, y), X, y))
    assert all(np.isfinite(artist.get_xydata()).all() for artist in ax.lines)
    assert ax.viewLim.contains(*get_line_data(ax, "solution")[0])
    assert ax.viewLim.contains(*get_line_data(ax, "least squares")[0])


def test_stability_ranks_features_and_splits_bars_by_sign():
    coefs = np.array([[0.0, 1, 0, -2], [0, -1, 0, -2], [3, 1, 0, -2], [0, 1, 0, -2]])
    result = riata.Stability(coefs=coefs, feature_names=list("abcd"))
    ax = render_axes(riata.plot.stability(result, n_features=3))
    assert [text.get_text() for text in ax.get_yticklabels()] == ["d", "b", "a"]
    positive, negative = ([bar.get_width() for bar in bars] for bars in ax.containers)
    assert (positive, negative) == ([0, 0.75, 0.25], [1, 0.25, 0])


def test_feature_names_are_not_parsed_as_mathtext():
    X, y = make_data(p=2)
    names = [r"$\unknown{$", "_in $ per $"]
    X = pd.DataFrame(X, columns=names)
    model = riata.LassoCV().fit(X, y)
    result = riata.stability(model, X, y, n_resamples=2, random_state=0)
    for ax in (riata.plot.path(model), riata.plot.geometry(model, X, y), riata.plot.stability(result)):
        texts = render_axes(ax).findobj(Text)
        for name in names:
            matches = [text for text in texts if name in text.get_text()]
            assert matches
            assert not any(text.get_parse_math() for text in matches)


def test_invalid_argument_raises_before_creating_figure():
    X, y = make_data()
    non_cv_model = riata.Lasso().fit(X, y)
    with pytest.raises(TypeError, match="no path"):
        riata.plot.cv(non_cv_model)
    with pytest.raises(NotFittedError):
        riata.plot.path(riata.LassoCV())
    with pytest.raises(ValueError, match="target must be"):
        riata.plot.path(riata.fit_path(X, y), target=1)
    with pytest.raises(ValueError, match="two features"):
        riata.plot.geometry(non_cv_model, X, y)
    with pytest.raises(TypeError, match=r"result of riata\.stability"):
        riata.plot.stability(non_cv_model)
    assert not plt.get_fignums()


def test_path_labels_features_that_matter_at_selected_alpha():
    X, y = make_data(p=12)
    X[:, 0] *= 1e3  # the smallest coefficient, but not per standard deviation
    model = riata.LassoCV(alphas=[0.15, 1e-3], rule="1se", cv=2).fit(X, y)
    for alpha, coef in zip(model.alphas_, model.path_.coefs, strict=True):
        ranked = np.argsort(-abs(coef * X.std(axis=0)))[: min(np.count_nonzero(coef), 8)]
        ax = render_axes(riata.plot.path(model, alpha=alpha, n_labels=8))
        assert set(get_labeled_curves(ax)) == {f"x{j}" for j in ranked}
        assert ax.lines[-1].get_xdata()[0] == alpha
    assert riata.plot.path(model).lines[-1].get_xdata()[0] == model.alpha_


@pytest.mark.parametrize("l1_ratio", [0, 1])
def test_path_against_l1_norm_and_degrees_of_freedom(l1_ratio):
    X, y = make_data()
    path = riata.fit_path(X, y, l1_ratio=l1_ratio, alphas=6, standardize=True)
    models = [riata.ElasticNet(alpha, l1_ratio=l1_ratio, standardize=True).fit(X, y) for alpha in path.alphas]
    expected = {
        "l1_norm": [abs(model.coef_) @ X.std(axis=0) for model in models],
        "df": [riata.effective_df(model, X) for model in models],
    }
    for x, positions in expected.items():
        assert_allclose(render_axes(riata.plot.path(path, x=x)).lines[1].get_xdata(), positions, atol=1e-9)


def test_cv_shows_each_l1_ratio():
    model = riata.ElasticNetCV(l1_ratio=[0.1, 0.5, 1.0], alphas=8).fit(*make_data())
    ax = render_axes(riata.plot.cv(model))
    for l1_ratio, alphas, errors in zip(model.l1_ratio, model.alphas_, model.mse_path_, strict=True):
        label = f"l1_ratio = {l1_ratio:g}" + " (selected)" * bool(l1_ratio == model.l1_ratio_)
        assert_allclose(get_line_data(ax, label), np.column_stack([alphas, errors.mean(axis=1)]))
    assert ax.get_xlim() == (model.alphas_.max(), model.alphas_.min())


def test_cv_shows_each_relax():
    model = riata.LassoCV(relax=[0, 1], alphas=8).fit(*make_data(p=20))
    ax = render_axes(riata.plot.cv(model))
    assert_allclose(get_line_data(ax, f"relax = {model.relax_:g} (selected)")[:, 1], model.path_.cv_mean)
    expected = riata.LassoCV(relax=1 - model.relax_, alphas=8).fit(*make_data(p=20)).path_.cv_mean
    assert_allclose(get_line_data(ax, f"relax = {1 - model.relax_:g}")[:, 1], expected)


def test_cv_flags_only_minimum_at_edge():
    X, y = make_data()
    ax = render_axes(riata.plot.cv(riata.LassoCV(alphas=[3, 1, 0.5]).fit(X, y)))
    assert get_line_data(ax, "minimum at the grid's smallest alpha")[0, 0] == 0.5
    assert get_line_data(ax, "alpha_min = 0.5")[0, 0] == 0.5
    legend = riata.plot.cv(riata.LassoCV().fit(*make_data(p=40, noise=2.0))).get_legend()
    assert not any("grid" in text.get_text() for text in legend.get_texts())


def test_stability_path_draws_frequency_against_alpha():
    X, Y = make_data(target_count=2)
    result = riata.stability(riata.Lasso(0.1), X, Y, n_resamples=5, alphas=[1, 0.3, 0.1], random_state=0)
    curves = get_labeled_curves(
        render_axes(riata.plot.stability(result, n_features=4, target=1)), first_line=0
    )
    assert set(curves) == {"x0", "x1", "x2", "x3"}
    for name, (_, curve) in curves.items():
        assert_allclose(curve.get_xydata().T, [result.alphas, result.path_frequency[:, 1, int(name[1:])]])
    assert riata.plot.stability(result, kind="bars").containers


def test_plots_of_pipeline_use_its_feature_names():
    X, y = make_data(p=3)
    X = pd.DataFrame(X, columns=["a", "b", "c"])
    selector = make_column_transformer((StandardScaler(), ["c", "a"]), verbose_feature_names_out=False)
    model = make_pipeline(selector, StandardScaler(), riata.RidgeCV()).fit(X, y)
    assert set(get_labeled_curves(render_axes(riata.plot.path(model)))) == {"a", "c"}
    assert_allclose(riata.plot.cv(model).lines[0].get_ydata(), model[-1].path_.cv_mean)
    ax = riata.plot.geometry(model, X, y)
    assert (ax.get_xlabel(), ax.get_ylabel()) == ("coefficient of c", "coefficient of a")
    assert_allclose(get_line_data(ax, "solution")[0], model[-1].coef_)


def test_pipeline_without_feature_names_has_default_labels():
    transformer = make_column_transformer((FunctionTransformer(np.abs), [2, 1]))
    model = make_pipeline(transformer, StandardScaler(), riata.RidgeCV()).fit(*make_data())
    assert set(get_labeled_curves(riata.plot.path(model))) == {"x0", "x1"}


@pytest.mark.parametrize("case", [case for case in MODEL_CASES if "CV" in case])
def test_every_cv_model_plots_with_level_names(case):
    model = fit_model_case(case, *make_table())
    target = len(np.atleast_2d(model.coef_)) - 1
    names = {text.get_text() for text in riata.plot.path(model, n_labels=20, target=target).texts}
    assert names == set(model.coef_names_[np.atleast_2d(model.coef_)[target] != 0])
    assert get_line_data(riata.plot.cv(model), "alpha_min")[0, 0] == model.alpha_min_


def test_geometry_of_one_group_is_circle():
    X, y = make_data(p=2)
    model = riata.Lasso(0.3, feature_groups=[0, 0]).fit(X, y)
    outline = riata.plot.geometry(model, X, y).patches[0].get_xy()
    assert_allclose(np.linalg.norm(outline, axis=1), np.linalg.norm(model.coef_))


@pytest.mark.parametrize("eps", [0.5, 0.03])
def test_tick_labels_of_short_grid_do_not_overlap(eps):
    _, ax = plt.subplots(figsize=(4, 3))
    render_axes(riata.plot.path(riata.fit_path(*make_data(), alphas=5, eps=eps), ax=ax))
    low, high = sorted(ax.get_xlim())
    labels = [text for text in ax.get_xticklabels(which="both") if text.get_text()]
    boxes = [text.get_window_extent() for text in labels if low <= text.get_position()[0] <= high]
    assert len(boxes) >= 2
    assert not any(first.overlaps(second) for first, second in combinations(boxes, 2))
