"""scikit-learn. A solver's options are estimator parameters, except for the ``conversion`` of X."""

import sklearn
from sklearn import linear_model

from .estimators import MAX_ITER, build_estimator, prepare_competitor_estimator, prepare_competitor_path

VERSION = sklearn.__version__


def prepare_call(case, inputs, options, tol):
    parameters = dict(options)
    conversion = parameters.pop("conversion", None)
    if case.model == "elastic_net" and case.operation == "path":
        return _prepare_path(case, inputs, options.get("precompute", False), tol, conversion)
    if tol is not None:
        parameters |= {"tol": tol} if case.model == "least_squares" else {"tol": tol, "max_iter": MAX_ITER}
    return prepare_competitor_estimator(
        case, inputs, build_estimator(linear_model, case, inputs, **parameters), conversion
    )


def _prepare_path(case, inputs, precompute, tol, conversion):
    parameters = {"alphas": inputs.alphas, "l1_ratio": case.l1_ratio, "positive": case.is_positive}
    parameters |= {"tol": tol, "max_iter": MAX_ITER, "check_input": False}

    def solve_path(X, y, **sparse_arguments):
        products = {"precompute": X.T @ X, "Xy": X.T @ y} if precompute else {"precompute": False}
        return linear_model.enet_path(X, y, **parameters, **products, **sparse_arguments)[1]

    return prepare_competitor_path(case, inputs, solve_path, "K" if precompute else "F", conversion)
