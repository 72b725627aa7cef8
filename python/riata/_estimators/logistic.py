"""`LogisticRegression`: binary and multinomial logistic regression at a single alpha."""

from collections.abc import Callable
from functools import reduce
from typing import Any, ClassVar, Self

import numpy as np
from numpy.typing import NDArray
from scipy.special import expit, log_expit, log_softmax
from sklearn.utils.validation import check_is_fitted

from riata._distributed.prediction import predict_lazily
from riata._estimators.classifier import CLASS_WEIGHT, CLASSIFIER_DOCS, LinearClassifier, drop_single_column
from riata._estimators.docstrings import add_docstring_sections
from riata._estimators.glm import (
    GLM_CONSTRAINTS,
    GLM_DOCS,
    SOLVER_NAMES,
    GeneralizedLinearModel,
    SingleAlphaGlm,
)
from riata._runtime.warning import warn
from riata._solver.family import LOGISTIC, Family
from riata._validation.dask_graph import is_dask
from riata._validation.dtypes import FloatArray
from riata._validation.parameters import BOOLEAN, REAL_TYPES, Constraint, InvalidParameterError, one_of
from riata._validation.sparse import convert_to_csr

DEPRECATED = one_of("deprecated")
POSITIVE = Constraint(lambda value: isinstance(value, REAL_TYPES) and value > 0, "a number > 0")

LOGISTIC_CONSTRAINTS = {
    "C": POSITIVE | DEPRECATED,
    "class_weight": CLASS_WEIGHT,
    "dual": BOOLEAN | DEPRECATED,
    "intercept_scaling": POSITIVE | DEPRECATED,
    "solver": one_of(*SOLVER_NAMES, "liblinear", "sag", "saga"),
}

LOGISTIC_DOCS = (
    GLM_DOCS
    | CLASSIFIER_DOCS
    | {
        "C": "float\nDeprecated, as in scikit-learn; pass ``alpha=1 / C``.",
        "class_weight": 'dict, "balanced" or None\n'
        "Weight of each class, which multiplies ``sample_weight``; 1 for a class that is not listed.\n"
        '    "balanced" gives all classes the same total weight.',
        "dual": "bool\nIgnored and deprecated; accepted for compatibility with scikit-learn.",
        "intercept_scaling": "float\nIgnored and deprecated; accepted for compatibility with scikit-learn.",
        "coef_": "ndarray of shape (1, p) or (K, p)\nCoefficients, in X's units; one row for two classes.",
        "intercept_": "ndarray of shape (1,) or (K,)\n"
        "Intercepts, which sum to 0 for K > 2; zeros if ``fit_intercept=False``.",
    }
)

# With more rows for each class than this, the softmax loops over the classes to find each row's maximum.
MIN_ROWS_PER_CLASS_FOR_LOOP = 30

# A binary model's one score, multiplied by these, gives the log-odds of each class.
CLASS_SIGNS = np.array([-1, 1], np.int8)


class LogisticModel(GeneralizedLinearModel, LinearClassifier):
    """The predictions and the deprecated parameters of the logistic classes."""

    def decision_function(self, X: Any, *, offset: Any = None) -> Any:
        """Compute the linear predictor: the log-odds of ``classes_[1]``, or a score for each class.

        Parameters
        ----------
        X : array-like, sparse matrix, data frame or Dask collection of shape (n, p)
            Samples with the features seen in ``fit``, in the same order.
        offset : float or array-like of shape (n,) or (n, K), default=None
            Added to the linear predictor. Required if the model was fitted with an offset.

        Returns
        -------
        scores : ndarray of shape (n,) or (n, K)
            A lazy Dask collection if X is one.
        """
        if type(X) is not np.ndarray and is_dask(X):
            return predict_lazily(self, X, "decision_function", offset)
        return drop_single_column(self._compute_offset_predictor(X, offset))

    def predict(self, X: Any, *, offset: Any = None) -> Any:
        """Predict the most probable class.

        Parameters
        ----------
        X, offset
            As for ``decision_function``.

        Returns
        -------
        y : ndarray of shape (n,)
            Labels from ``classes_``; a lazy Dask collection if X is one.
        """
        return self._transform_scores(self._select_labels, "predict", X, offset)

    def predict_proba(self, X: Any, *, offset: Any = None) -> Any:
        """Predict the probability of each class.

        Parameters
        ----------
        X, offset
            As for ``decision_function``.

        Returns
        -------
        probabilities : ndarray of shape (n, K)
            In the order of ``classes_``; a lazy Dask collection if X is one.
        """
        return self._transform_scores(_compute_probabilities, "predict_proba", X, offset)

    def predict_log_proba(self, X: Any, *, offset: Any = None) -> Any:
        """Predict the logarithm of each class's probability, which is finite even if that underflows.

        Parameters
        ----------
        X, offset
            As for ``decision_function``.

        Returns
        -------
        log_probabilities : ndarray of shape (n, K)
            In the order of ``classes_``; a lazy Dask collection if X is one.
        """
        return self._transform_scores(_compute_log_probabilities, "predict_log_proba", X, offset)

    def score(self, X: Any, y: Any, sample_weight: Any = None, *, offset: Any = None) -> float:
        """Return the accuracy of the predictions.

        Parameters
        ----------
        X, offset
            As for ``decision_function``.
        y : array-like of shape (n,)
            True labels.
        sample_weight : float or array-like of shape (n,), default=None
            Sample weights.

        Returns
        -------
        score : float
        """
        return self._compute_accuracy(X, y, sample_weight, offset)

    def sparsify(self) -> Self:
        """Convert ``coef_`` to a CSR matrix.

        Returns
        -------
        self
        """
        check_is_fitted(self)
        self.coef_ = convert_to_csr(self._get_dense_coef())
        return self

    def densify(self) -> Self:
        """Convert ``coef_`` back to an array.

        Returns
        -------
        self
        """
        check_is_fitted(self)
        self.coef_ = self._get_dense_coef()
        return self

    def _transform_scores(self, transform: Callable[[Any], Any], method: str, X: Any, offset: Any) -> Any:
        """``transform`` of the decision function; for a Dask X, the public ``method`` of each block."""
        if type(X) is not np.ndarray and is_dask(X):
            return predict_lazily(self, X, method, offset)
        # A subclass written for scikit-learn may override `decision_function` without `offset`.
        return transform(
            self.decision_function(X) if offset is None else self.decision_function(X, offset=offset)
        )

    def _make_family(self) -> Family:
        return LOGISTIC

    def _get_family(self) -> Family:
        return LOGISTIC.resolve(self.classes_)

    def _check_params(self) -> None:
        super()._check_params()
        options = self._get_options()
        for name in ("dual", "intercept_scaling", "use_legacy_attributes"):
            if is_set(options.get(name, "deprecated")):
                warn(
                    f"The parameter {name!r} was deprecated in version 1.10 and will be removed in 1.12 of "
                    "scikit-learn. Leave it unset.",
                    FutureWarning,
                )
        if options.get("solver") == "liblinear":
            warn(
                "The solver 'liblinear' was deprecated in version 1.10 and will be removed in 1.12 of "
                "scikit-learn. riata ignores solver, and unlike liblinear does not penalize the intercept.",
                FutureWarning,
            )


@add_docstring_sections(
    "classes_",
    "scale_",
    "n_iter_",
    "solver_",
    **LOGISTIC_DOCS,
    n_iter_="ndarray of shape (1,)\nNumber of Newton steps.",
)
class LogisticRegression(SingleAlphaGlm, LogisticModel):
    """Logistic regression with L1 and L2 regularization; multinomial for more than two classes.

    With ``r = l1_ratio`` and s the product of sample and class weights, it minimizes::

        -sum_i s_i log P(y_i | x_i) + alpha (r ||w||_1 + (1 - r) ||w||^2 / 2)

    The loss is a sum, not a mean, so doubling the weights is equivalent to halving ``alpha``.
    """

    _constraints: ClassVar[dict[str, Constraint]] = GLM_CONSTRAINTS | LOGISTIC_CONSTRAINTS

    def __init__(
        self,
        *,
        alpha: float = 1.0,
        C: Any = "deprecated",
        l1_ratio: float = 0.0,
        dual: Any = "deprecated",
        tol: float = 1e-4,
        fit_intercept: bool = True,
        intercept_scaling: Any = "deprecated",
        class_weight: Any = None,
        random_state: Any = None,
        solver: str = "auto",
        max_iter: int = 100,
        verbose: int = 0,
        warm_start: bool = False,
        standardize: bool = False,
        penalty_factor: Any = None,
        lower_bounds: Any = None,
        upper_bounds: Any = None,
        feature_groups: Any = None,
        categorical_features: Any = "from_dtype",
        handle_unknown: str = "error",
    ) -> None:
        self.alpha = alpha
        self.C = C
        self.l1_ratio = l1_ratio
        self.dual = dual
        self.tol = tol
        self.fit_intercept = fit_intercept
        self.intercept_scaling = intercept_scaling
        self.class_weight = class_weight
        self.random_state = random_state
        self.solver = solver
        self.max_iter = max_iter
        self.verbose = verbose
        self.warm_start = warm_start
        self.standardize = standardize
        self.penalty_factor = penalty_factor
        self.lower_bounds = lower_bounds
        self.upper_bounds = upper_bounds
        self.feature_groups = feature_groups
        self.categorical_features = categorical_features
        self.handle_unknown = handle_unknown

    def _check_params(self) -> None:
        super()._check_params()
        if is_set(self._get_options().get("C", "deprecated")):  # the CV class has no `C`
            if self.alpha != 1.0:
                raise InvalidParameterError(
                    "You must set either 'alpha' or the deprecated 'C', but not both."
                )
            warn(
                "'C' was deprecated in version 1.10 and will be removed in 1.14 of scikit-learn. Use "
                "alpha=1/C, which gives the same model.",
                FutureWarning,
            )

    def _get_regularization(self) -> tuple[FloatArray, float]:
        return np.array(1 / self.C if is_set(self.C) else self.alpha, np.float64), float(self.l1_ratio)


def is_set(deprecated_value: Any) -> bool:
    """Whether a deprecated parameter has a value other than its default."""
    return not (isinstance(deprecated_value, str) and deprecated_value == "deprecated")


def _compute_probabilities(scores: NDArray[Any]) -> NDArray[Any]:
    if scores.ndim == 1:
        log_odds = scores[:, None] * CLASS_SIGNS
        return np.asarray(expit(log_odds, out=log_odds))
    # NumPy's reductions along a short last axis take longer than the exponential.
    is_tall = len(scores) > MIN_ROWS_PER_CLASS_FOR_LOOP * scores.shape[1]
    scores -= (reduce(np.maximum, scores.T) if is_tall else scores.max(axis=1))[:, None]
    np.exp(scores, out=scores)
    scores /= np.einsum("ik->i", scores)[:, None]
    return scores


def _compute_log_probabilities(scores: NDArray[Any]) -> Any:
    if scores.ndim == 1:
        return log_expit(scores[:, None] * CLASS_SIGNS)
    return log_softmax(scores, axis=1)
