"""Tunes a lasso on real data, then compares riata with scikit-learn on a million rows."""

from time import perf_counter

import numpy as np
from sklearn import linear_model
from sklearn.datasets import load_diabetes

import riata


def tune_on_diabetes():
    data = load_diabetes(scaled=False)
    X, y = data.data, data.target
    model = riata.LassoCV(cv=10, standardize=True, rule="1se").fit(X, y)
    stability = riata.stability(riata.Lasso(model.alpha_, standardize=True), X, y, random_state=0)

    print(f"Diabetes: {len(X)} patients, {X.shape[1]} features. Lasso tuned by 10-fold cross-validation.")
    print(f"The error is minimal at alpha {model.alpha_min_:.3g}; ", end="")
    print(f"the one-standard-error rule selects alpha {model.alpha_:.3g}.\n")
    print("feature  standardized coef  selection frequency")
    standardized_coef = model.coef_ * model.scale_
    for j in np.argsort(-abs(standardized_coef), kind="stable"):
        print(f"{data.feature_names[j]:7}  {standardized_coef[j]:17.2f}  {stability.frequency[j]:19.0%}")


def compare_with_scikit_learn(row_count=1_000_000, feature_count=50, alpha=0.01):
    rng = np.random.default_rng(0)
    X = rng.standard_normal((row_count, feature_count))
    X += 0.5 * rng.standard_normal((row_count, 1))
    y = X[:, :10] @ rng.standard_normal(10) + rng.standard_normal(row_count)

    print(f"\nLasso({alpha}) on {row_count:,} x {feature_count}, with default settings, best of 3 runs.\n")
    print("library       seconds       objective")
    times = []
    for name, library in [("scikit-learn", linear_model), ("riata", riata)]:
        model = library.Lasso(alpha)
        times.append(min(measure_seconds(model.fit, X, y) for _ in range(3)))
        objective = np.mean((y - model.predict(X)) ** 2) / 2 + alpha * abs(model.coef_).sum()
        print(f"{name:12}  {times[-1]:7.3f}  {objective:14.12f}")
    print(f"\nSpeedup over scikit-learn: {times[0] / times[1]:.0f}x. A lower objective is better.")


def measure_seconds(function, *arguments):
    start = perf_counter()
    function(*arguments)
    return perf_counter() - start


if __name__ == "__main__":
    tune_on_diabetes()
    compare_with_scikit_learn()
