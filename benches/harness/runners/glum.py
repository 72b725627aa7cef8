"""glum, for single fits and paths. It reads the categorical columns of a frame without encoding them."""

from importlib.metadata import version

import numpy as np
from glum import GeneralizedLinearRegressor

from ..measurements import Solution, TimedCall
from .estimators import MAX_ITER, convert_to_user_format

VERSION = version("glum")


def prepare_call(case, inputs, options, tol):
    is_path = case.operation == "path"
    model = GeneralizedLinearRegressor(
        family=case.dataset.family,
        alpha=inputs.alphas.tolist() if is_path else float(inputs.alphas[0]),
        alpha_search=is_path,
        l1_ratio=case.effective_l1_ratio,
        gradient_tol=tol,
        max_iter=MAX_ITER,
    )
    X = convert_to_user_format(case, inputs.X)

    def extract_solution(model):
        if is_path:
            return Solution(model.coef_path_, model.intercept_path_)
        return Solution(np.atleast_2d(model.coef_), model.intercept_)

    return TimedCall(lambda: model.fit(X, inputs.y), extract_solution)
