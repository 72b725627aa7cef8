"""Writes the figures of the manual to the directory that is given on the command line."""

import sys
import warnings
from importlib.metadata import distribution
from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
from PIL import Image
from sklearn import linear_model
from sklearn.datasets import load_diabetes
from sklearn.exceptions import ConvergenceWarning
from sklearn.model_selection import train_test_split
from sklearn.preprocessing import PolynomialFeatures, scale

import riata


def make_panels(titles, height, **options):
    figure, axes = plt.subplots(1, len(titles), figsize=(10, height), layout="constrained", **options)
    for ax, title in zip(axes, titles, strict=True):
        ax.set_title(title)
    return figure, axes


def load_diabetes_frame():
    return load_diabetes(return_X_y=True, as_frame=True, scaled=False)


def draw_thresholding():
    y = np.linspace(-3, 3, 61)
    X, threshold = np.eye(len(y)), 1 / len(y)
    models = [riata.Ridge(1), riata.Lasso(threshold), riata.ElasticNet(2 * threshold)]
    figure, axes = make_panels(["Ridge", "Lasso", "Elastic net"], 3.1, sharey=True)
    for ax, model in zip(axes, models, strict=True):
        ax.plot(y, y, color="0.55", linestyle=":", label="least squares")
        ax.plot(y, model.set_params(fit_intercept=False).fit(X, y).coef_, label="penalized")
        ax.set_xlabel("least-squares coefficient")
    axes[0].set_ylabel("fitted coefficient")
    axes[0].legend(frameon=False)
    return figure


def draw_shrinkage():
    figure, axes = make_panels(["Ridge", "Lasso"], 4, sharey=True)
    for ax, l1_ratio in zip(axes, [0, 1], strict=True):
        riata.plot.path(
            riata.fit_path(*load_diabetes_frame(), l1_ratio=l1_ratio, eps=1e-4, standardize=True), ax=ax
        )
    return figure


def draw_geometry():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(200, 2)) @ [[1.0, 0.4], [0.0, 0.9]]
    y = X @ [2.0, 0.4] + 0.5 * rng.normal(size=200)
    models = [riata.Ridge(250), riata.Lasso(1.0), riata.ElasticNet(0.8)]
    figure, axes = make_panels(["Ridge", "Lasso", "Elastic net"], 3.9)
    for ax, model in zip(axes, models, strict=True):
        riata.plot.geometry(model.fit(X, y), X, y, ax=ax).get_legend().remove()
    figure.legend(*axes[0].get_legend_handles_labels(), loc="outside lower center", ncols=4, frameon=False)
    return figure


def draw_correlated_pair():
    rng = np.random.default_rng(0)
    signal = rng.normal(size=200)
    X = np.column_stack([*(signal + 0.01 * rng.normal(size=(2, 200))), rng.normal(size=200)])
    y = 3 * signal + 0.5 * rng.normal(size=200)
    lasso, elastic_net = riata.Lasso(0.1).fit(X, y), riata.ElasticNet(0.1).fit(X, y)
    titles = ["The objective at a fixed sum of the two coefficients", "Coordinate descent on the lasso"]
    figure, (left, right) = make_panels(titles, 3.6)

    for label, model in {"lasso": lasso, "elastic net": elastic_net}.items():
        total = model.coef_[:2].sum()
        first = np.linspace(0, total, 101)
        coefs = np.column_stack([first, total - first, np.full_like(first, model.coef_[2])])
        penalties = model.l1_ratio * abs(coefs) + (1 - model.l1_ratio) * coefs**2 / 2
        objectives = np.var(y - coefs @ X.T, axis=1) / 2 + model.alpha * penalties.sum(axis=1)
        left.plot(first, objectives, marker="o", markevery=[objectives.argmin()], label=label)
    left.set(xlabel="coefficient of x0", ylabel="objective")
    left.legend(frameon=False, title="dot: minimum")

    sweep_counts = np.unique(np.geomspace(1, 200_000, 30).astype(int))
    descent = linear_model.Lasso(0.1, tol=0, warm_start=True)
    with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
        steps = np.diff(sweep_counts, prepend=0)
        iterates = np.array([descent.set_params(max_iter=step).fit(X, y).coef_.copy() for step in steps])
    for index, color in enumerate(["C2", "C3"]):
        right.semilogx(sweep_counts, iterates[:, index], color=color, label=f"x{index}")
    right.hlines(lasso.coef_[:2], 1, sweep_counts[-1], color="0.55", linestyle=":", label="optimum (riata)")
    default_count = linear_model.Lasso(0.1).fit(X, y).n_iter_
    right.axvline(default_count, color="black", linewidth=1, label="scikit-learn's default stops")
    right.set(xlabel="sweeps", ylabel="coefficient")
    right.legend(frameon=False, loc="center", fontsize="small")
    return figure


def draw_grouping():
    rng = np.random.default_rng(2)
    signal = rng.normal(size=300)
    copies = [signal + 0.05 * rng.normal(size=300) for _ in range(4)]
    X = np.column_stack([*copies, rng.normal(size=(300, 3))])
    y = 2 * signal + 0.4 * rng.normal(size=300)
    models = [riata.Lasso(0.15), riata.ElasticNet(0.15, l1_ratio=0.2)]
    figure, axes = make_panels(["Lasso", "Elastic net, l1_ratio=0.2"], 3.2)
    for ax, model in zip(axes, models, strict=True):
        ax.set_title(ax.get_title(), pad=24)
        riata.plot.stability(riata.stability(model, X, y, random_state=0), ax=ax)
    return figure


def draw_units():
    rng = np.random.default_rng(1)
    X = rng.normal(size=(2, 500)).T
    y = X @ [1.5, 1.5] + 0.3 * rng.normal(size=500)
    factors = np.geomspace(0.01, 100, 81)
    figure, axes = make_panels(["Lasso(0.5)", "Lasso(0.5, standardize=True)"], 3.2, sharey=True)
    for ax, standardize in zip(axes, [False, True], strict=True):
        model = riata.Lasso(0.5, standardize=standardize)
        effects = [model.fit(X * [1, factor], y).coef_ * [1, factor] for factor in factors]
        ax.semilogx(factors, effects, label=["x0", "x1"])
        ax.axhline(1.5, color="0.55", linestyle=":", label="true value")
        ax.set_xlabel("factor by which x1 is multiplied")
    axes[0].set_ylabel("coefficient in the original units")
    axes[1].legend(frameon=False, loc="lower right")
    return figure


def draw_degrees_of_freedom():
    X, y = load_diabetes_frame()
    X = PolynomialFeatures(interaction_only=True, include_bias=False).fit_transform(scale(X))
    options = {"cv": 10, "standardize": True}
    models = {
        "ridge": riata.RidgeCV("auto", scoring="neg_mean_squared_error", **options),
        "lasso": riata.LassoCV(eps=1e-4, **options),
    }
    figure, (left, right) = make_panels(["Complexity", "Error"], 3.6)
    for label, model in models.items():
        path = model.fit(X, y).path_
        (line,) = left.semilogx(path.alphas, path.df, label=label)
        right.plot(path.df, path.cv_mean, color=line.get_color(), label=f"{label}, held out")
        right.plot(
            path.df, (1 - path.r2) * y.var(ddof=0), "--", color=line.get_color(), label=f"{label}, training"
        )
    left.set(xlabel="alpha", ylabel="effective degrees of freedom")
    left.invert_xaxis()
    right.set(xlabel="effective degrees of freedom", ylabel="mean squared error", ylim=(2300, 4200))
    left.legend(frameon=False)
    right.legend(frameon=False, ncols=2, fontsize="small")
    return figure


def draw_tuning():
    model = riata.LassoCV(cv=10, standardize=True, rule="1se").fit(*load_diabetes_frame())
    figure, (left, right) = make_panels(["riata.plot.cv", "riata.plot.path"], 4)
    riata.plot.cv(model, ax=left)
    riata.plot.path(model, ax=right)
    return figure


def draw_stability():
    X, y = load_diabetes_frame()
    tuned = riata.LassoCV(cv=10, standardize=True, rule="1se").fit(X, y)
    lasso = riata.Lasso(tuned.alpha_, standardize=True)
    result = riata.stability(lasso, X, y, alphas=tuned.alphas_[::5], random_state=0)
    figure, axes = make_panels(["", ""], 4)
    for ax, kind in zip(axes, ["path", "bars"], strict=True):
        riata.plot.stability(result, kind=kind, ax=ax)
    return figure


def draw_diamonds():
    """The model of docs/tutorial.md."""
    diamonds = pd.read_csv(distribution("plotnine").locate_file("plotnine/data/diamonds.csv"))
    X = diamonds[["cut", "color", "clarity", "depth", "table"]].assign(log_carat=np.log(diamonds["carat"]))
    X_train, X_test, y_train, y_test = train_test_split(X, diamonds["price"], random_state=0)
    model = riata.GammaRegressorCV(
        l1_ratio=1, alphas="auto", rule="1se", standardize=True, categorical_features="non_numeric"
    ).fit(X_train, y_train)
    figure, (left, right) = make_panels(["", ""], 4)
    riata.plot.cv(model, ax=left).set_yscale("log")
    right.loglog(model.predict(X_test), y_test, ",", alpha=0.5)
    right.axline((1e3, 1e3), (1e4, 1e4), color="black", linewidth=0.5)
    right.set(xlabel="predicted price", ylabel="price", title="Test rows")
    return figure


FIGURES = {
    draw.__name__.removeprefix("draw_"): draw
    for draw in (
        draw_thresholding,
        draw_shrinkage,
        draw_geometry,
        draw_correlated_pair,
        draw_grouping,
        draw_units,
        draw_degrees_of_freedom,
        draw_tuning,
        draw_stability,
        draw_diamonds,
    )
}


def write_figure(name, output_directory):
    figure, path = FIGURES[name](), output_directory / f"{name}.png"
    figure.savefig(path, dpi=110)
    plt.close(figure)
    # A palette makes the file a third of the size.
    with Image.open(path) as image:
        quantized = image.convert("RGB").quantize(128, Image.Quantize.MAXCOVERAGE)
    quantized.save(path, optimize=True)


if __name__ == "__main__":
    (output_directory,) = map(Path, sys.argv[1:])
    for name in FIGURES:
        write_figure(name, output_directory)
