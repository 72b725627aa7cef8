"""The code that the libraries with scikit-learn's interface share."""

import importlib
from itertools import pairwise

import numpy as np
from scipy import sparse
from sklearn.model_selection import KFold, PredefinedSplit
from sklearn.preprocessing import StandardScaler

from ..cases import compute_fold_labels
from ..families import Tweedie, decode_class_indicators
from ..measurements import Solution, TimedCall
from ..tables import Table, encode_if_table

MAX_ITER = 1_000_000  # so that only a competitor's tolerance stops it
_GLM_NAMES = {"poisson": "PoissonRegressor", "gamma": "GammaRegressor", "tweedie": "TweedieRegressor"}


def build_estimator(module, case, inputs, **parameters):
    """Returns the unfitted estimator of ``module`` for a case."""
    if case.is_positive:
        parameters["positive"] = True
    if case.operation == "cv":
        parameters["cv"] = _build_splitter(case, len(inputs.y))
    if case.dataset.is_glm:
        return _build_glm(module, case, inputs, parameters)
    if case.model == "least_squares":
        return module.LinearRegression(**parameters)
    if case.model == "ridge":
        name, alphas = "Ridge" + "Classifier" * case.dataset.has_classes, np.array(case.ridge_alphas)
        if case.operation == "cv" and not case.dataset.has_classes:
            parameters["scoring"] = "neg_mean_squared_error"
    else:
        name = "MultiTask" * case.multi_task + ("Lasso" if case.l1_ratio == 1 else "ElasticNet")
        alphas = inputs.alphas
        if case.l1_ratio < 1:
            parameters["l1_ratio"] = case.l1_ratio
    if case.selects_alpha:
        return getattr(module, f"{name}CV")(alphas=alphas, **parameters)
    return getattr(module, name)(alpha=float(alphas[0]), **parameters)


def _build_splitter(case, row_count):
    if case.interleave_folds:
        return PredefinedSplit(compute_fold_labels(case, row_count))
    return KFold(case.fold_count, shuffle=True, random_state=0) if case.shuffle_folds else case.fold_count


def _build_glm(module, case, inputs, parameters):
    alphas, l1_ratio = _get_estimator_alphas(case, inputs), case.effective_l1_ratio
    if case.dataset.family == "tweedie":
        parameters["power"] = Tweedie.POWER
    if case.operation != "cv":
        name = _GLM_NAMES.get(case.dataset.family, "LogisticRegression")
        return getattr(module, name)(alpha=float(alphas[0]), l1_ratio=l1_ratio, **parameters)
    return module.LogisticRegressionCV(
        alphas=alphas, l1_ratios=(l1_ratio,), scoring="neg_log_loss", **parameters
    )


def _get_estimator_alphas(case, inputs):
    """Ridge and logistic regression penalize the summed loss, and the other estimators the mean loss."""
    is_summed = case.dataset.has_classes or (case.model == "ridge" and not case.dataset.is_glm)
    if is_summed and case.ridge_alphas:
        return np.array(case.ridge_alphas)
    return inputs.alphas * len(inputs.y) if is_summed else inputs.alphas


def convert_to_user_format(case, X):
    """Returns X as a frame if the case has one, and otherwise unchanged."""
    if isinstance(X, Table):
        return X.to_pandas()
    if case.frame_library is None:
        return X
    columns = {f"x{j}": np.ascontiguousarray(column) for j, column in enumerate(X.T)}
    return importlib.import_module(case.frame_library).DataFrame(columns)


def get_user_targets(case, inputs):
    return decode_class_indicators(inputs.y) if case.dataset.family == "indicators" else inputs.y


def split_into_batches(case, *arrays):
    """Returns a tuple of rows for each batch. Arrays that are None are left out."""
    bounds = np.linspace(0, arrays[0].shape[0], case.batch_count + 1).astype(int)
    arrays = [array for array in arrays if array is not None]
    return [tuple(array[start:end] for array in arrays) for start, end in pairwise(bounds)]


def convert_to_dask(case, array):
    """Returns a Dask array whose partitions are in memory, or None for None."""
    import dask.array

    if array is None:
        return None
    chunks = -(-len(array) // case.batch_count), *array.shape[1:]
    return dask.array.from_array(array, chunks, name=False).persist()


def get_fit_arguments(inputs):
    return {} if inputs.weights is None else {"sample_weight": inputs.weights}


def extract_estimator_solution(case, inputs, model, divisors=1.0):
    grid = _get_estimator_alphas(case, inputs)
    alpha_index = np.argmin(abs(np.log(grid / model.alpha_))) if case.selects_alpha else 0
    return Solution(np.atleast_2d(model.coef_ / divisors), model.intercept_, alpha_index)


def prepare_predict(case, inputs, model):
    """Times ``predict`` on one row and checks it against the model's coefficients, which are the solution."""
    model.fit(convert_to_user_format(case, inputs.X), inputs.y)
    rows = inputs.X[:1]
    user_rows = convert_to_user_format(case, rows)

    def extract_solution(predictions):
        tolerance = np.sqrt(np.finfo(rows.dtype).eps)
        np.testing.assert_allclose(predictions, rows @ model.coef_.T + model.intercept_, atol=tolerance)
        return extract_estimator_solution(case, inputs, model)

    return TimedCall(lambda: model.predict(user_rows), extract_solution)


def rescale_columns(case, inputs, X):
    """Returns X and its divisors, for a competitor that has no ``standardize``."""
    if not case.standardize:
        return X, 1.0
    X = X if sparse.issparse(X) else np.asarray(X)
    divisors = StandardScaler(with_mean=False).fit(X, **get_fit_arguments(inputs)).scale_
    return X @ sparse.diags(1 / divisors) if sparse.issparse(X) else X / divisors, divisors


def _prepare_competitor_matrix(case, inputs, conversion):
    """Returns a function that gives the matrix for a competitor, and its divisors. Its call is timed.

    The batches of a stream are concatenated at no cost, but a Dask array must be computed.
    """
    if case.source == "dask":
        user_X = convert_to_dask(case, inputs.X)
    else:
        user_X = inputs.X if isinstance(inputs.X, Table) else convert_to_user_format(case, inputs.X)

    def build_matrix():
        X = user_X.compute() if case.source == "dask" else encode_if_table(user_X)
        if conversion == "dense":
            X = X.toarray()
        elif conversion == "float64":
            X = X.astype(float) if sparse.issparse(X) else np.asarray(X, float)
        return rescale_columns(case, inputs, X)

    return build_matrix


def prepare_competitor_estimator(case, inputs, model, conversion=None):
    """``conversion`` is "dense" or "float64", if X is converted before the fit."""
    if case.operation == "predict_row":
        return prepare_predict(case, inputs, model)
    build_matrix, y = _prepare_competitor_matrix(case, inputs, conversion), get_user_targets(case, inputs)

    def call():
        X, divisors = build_matrix()
        return model.fit(X, y, **get_fit_arguments(inputs)), divisors

    return TimedCall(call, lambda result: extract_estimator_solution(case, inputs, *result))


def prepare_competitor_path(case, inputs, solve_path, order, conversion=None):
    """Times a path function that fits no intercept, including the centering that its user must do.

    ``solve_path(X, y, **sparse_arguments)`` returns coefficients as (p, A) or (T, p, A). ``order`` is the
    dense layout that it requires.
    """
    build_matrix = _prepare_competitor_matrix(case, inputs, conversion)

    def call():
        X, divisors = build_matrix()
        X = X if sparse.issparse(X) else np.asarray(X)
        weights = np.ones(X.shape[0], X.dtype) if inputs.weights is None else inputs.weights.astype(X.dtype)
        y_mean = np.average(inputs.y, axis=0, weights=weights if case.has_weights else None)
        x_mean = weights @ X / X.shape[0]
        y = (inputs.y - y_mean).astype(X.dtype, copy=False)
        if sparse.issparse(X):
            weight_arguments = {"sample_weight": weights} if case.has_weights else {}
            coefs = solve_path(
                X.tocsc(), y, X_offset=x_mean, X_scale=np.ones_like(x_mean), **weight_arguments
            )
        else:
            X = np.subtract(X, x_mean, order=order)
            if case.has_weights:
                X, y = X * np.sqrt(weights)[:, None], y * np.sqrt(weights)
            coefs = solve_path(X, np.asfortranarray(y))
        return coefs, np.atleast_1d(y_mean)[:, None] - x_mean @ coefs, divisors

    def extract_solution(result):
        coefs, intercepts, divisors = result
        return Solution(
            np.moveaxis(coefs, -1, 0).reshape(intercepts.size, -1) / divisors, intercepts.T.ravel()
        )

    return TimedCall(call, extract_solution)
