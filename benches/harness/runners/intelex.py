"""scikit-learn-intelex, whose lasso and elastic net are in its preview package."""

from importlib.metadata import version

from sklearnex import linear_model
from sklearnex.preview import linear_model as preview

from .estimators import MAX_ITER, build_estimator, prepare_competitor_estimator

VERSION = version("scikit-learn-intelex")


def prepare_call(case, inputs, options, tol):
    if case.dataset.is_glm:  # it has scikit-learn 1.9's parameters
        model = linear_model.LogisticRegression(C=1 / case.ridge_alphas[0], tol=tol, max_iter=MAX_ITER)
    elif case.model == "elastic_net":
        model = build_estimator(preview, case, inputs, tol=tol, max_iter=MAX_ITER)
    else:
        model = build_estimator(linear_model, case, inputs)
    return prepare_competitor_estimator(case, inputs, model)
