"""celer, for single fits and paths."""

import celer

from .estimators import build_estimator, prepare_competitor_estimator, prepare_competitor_path

VERSION = celer.__version__


def prepare_call(case, inputs, options, tol):
    if case.operation != "path":
        return prepare_competitor_estimator(case, inputs, build_estimator(celer, case, inputs, tol=tol))
    parameters = {
        "alphas": inputs.alphas,
        "l1_ratio": case.l1_ratio,
        "positive": case.is_positive,
        "tol": tol,
    }

    def solve_path(X, y, **sparse_arguments):
        # The estimators' defaults, which are faster and allow more iterations than this function's.
        return celer.celer_path(X, y, "lasso", max_iter=100, prune=True, **parameters, **sparse_arguments)[1]

    return prepare_competitor_path(case, inputs, solve_path, order="F")
