"""`RidgeClassifier` and `RidgeClassifierCV`, which fit a ridge regressor to targets of -1 and 1."""

from collections.abc import Callable
from functools import partial
from typing import Any, ClassVar, Self

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import issparse
from sklearn.metrics import get_scorer
from sklearn.model_selection import check_cv
from sklearn.utils.class_weight import compute_sample_weight
from sklearn.utils.multiclass import is_multilabel

from riata._estimators.base import FittedAttributes, LinearModel
from riata._estimators.classifier import CLASS_WEIGHT, CLASSIFIER_DOCS, LinearClassifier, drop_single_column
from riata._estimators.cross_validation import CrossValidatedModel
from riata._estimators.docstrings import add_docstring_sections
from riata._estimators.ridge import RIDGE_CONSTRAINTS, RIDGE_DOCS, Ridge
from riata._estimators.ridge_cv import RidgeCV
from riata._model_selection.metadata import get_splitter_params
from riata._model_selection.scoring import get_metric_name
from riata._model_selection.splits import generate_split_indices
from riata._moments.moments import Moments, compute_moments, merge_moments
from riata._solver.family import LOGISTIC
from riata._solver.glm_partitions import encode_known_labels, summarize_partitions
from riata._solver.partition_sources import DaskSource, PartitionSource, StreamSource
from riata._validation.dask_graph import check_row_order, is_dask
from riata._validation.dtypes import FloatArray
from riata._validation.inputs import TrainingData, read_weights
from riata._validation.labels import ClassCodes, apply_class_weights, compute_class_weights, encode_labels
from riata._validation.parameters import Constraint

DOCS = CLASSIFIER_DOCS | {
    "class_weight": 'dict, "balanced" or None\n'
    'Weight of each class, which multiplies ``sample_weight``; 1 for a class that is not listed. "balanced"\n'
    "    is inversely proportional to the number of samples in each class.",
    "coef_": "ndarray of shape (p,) or (K, p)\nCoefficients, in the units of X; one vector for two classes.",
    "intercept_": "ndarray of shape (1,) or (K,)\nIntercepts; 0.0 if ``fit_intercept=False``.",
}


class _SignClassifier(LinearClassifier):
    """A classifier whose decision function is a regressor's prediction of a -1 or 1 for each class."""

    class_weight: Any
    _is_multilabel: bool = False

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.classifier_tags.multi_label = True
        return tags

    def _select_labels(self, scores: NDArray[Any]) -> NDArray[Any]:
        return (scores > 0).astype(np.int64) if self._is_multilabel else super()._select_labels(scores)

    def _read_labeled_data(self, X: Any, y: Any, sample_weight: Any) -> tuple[TrainingData, FittedAttributes]:
        """The regressor's data, with class weights in its weights, and the attributes of the classes."""
        check_row_order(X=X, y=y, sample_weight=sample_weight)
        class_weights = None
        if has_indicators := _is_indicator_matrix(y):
            indicators = y.toarray() if issparse(y) else np.asarray(y)
            classes = np.arange(indicators.shape[1])
            data = self._read_data(X, np.where(indicators > 0, np.int8(1), np.int8(-1)), sample_weight)
            if self.class_weight:
                weights = compute_sample_weight(self.class_weight, indicators)
                data = data._replace(weights=weights if data.weights is None else weights * data.weights)
        else:
            classes, codes = encode_labels(y)
            data = self._read_data(X, _encode_signs(codes, len(classes)), sample_weight)
            if self.class_weight:
                class_weights = compute_class_weights(self.class_weight, classes, np.bincount(codes))
                data = data._replace(weights=apply_class_weights(class_weights, codes, data.weights))
        return data, _make_class_attributes(classes, class_weights, is_multilabel=has_indicators)


@add_docstring_sections("classes_", "scale_", "solver_", "n_iter_", **RIDGE_DOCS, **DOCS)
class RidgeClassifier(_SignClassifier):
    """A classifier that fits `Ridge` to a target of -1 or 1 for each class, and predicts the largest.

    Two classes share one target. y may also be a matrix of 0 and 1 with a column for each of several labels.
    """

    _constraints: ClassVar[dict[str, Constraint]] = RIDGE_CONSTRAINTS | {"class_weight": CLASS_WEIGHT}

    def __init__(
        self,
        alpha: Any = 1.0,
        *,
        fit_intercept: bool = True,
        copy_X: bool = True,
        max_iter: int | None = None,
        tol: float = 1e-4,
        class_weight: Any = None,
        solver: str = "auto",
        positive: bool = False,
        random_state: Any = None,
        standardize: bool = False,
        penalty_factor: Any = None,
        lower_bounds: Any = None,
        upper_bounds: Any = None,
        categorical_features: Any = "from_dtype",
        handle_unknown: str = "error",
    ) -> None:
        self.alpha = alpha
        self.fit_intercept = fit_intercept
        self.copy_X = copy_X
        self.max_iter = max_iter
        self.tol = tol
        self.class_weight = class_weight
        self.solver = solver
        self.positive = positive
        self.random_state = random_state
        self.standardize = standardize
        self.penalty_factor = penalty_factor
        self.lower_bounds = lower_bounds
        self.upper_bounds = upper_bounds
        self.categorical_features = categorical_features
        self.handle_unknown = handle_unknown

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Fit the model. An error or an interrupt leaves the estimator unchanged.

        Parameters
        ----------
        X : array-like, sparse matrix, data frame or Dask collection of shape (n, p)
            Training data. It is never modified.
        y : array-like of shape (n,) or (n, K)
            Class labels, or for an X in memory a matrix of label indicators.
        sample_weight : float or array-like of shape (n,), default=None
            Non-negative sample weights.

        Returns
        -------
        self
        """
        self._check_params()
        if is_dask(X):
            return DaskSource(X, y, sample_weight, None).run_passes(self._fit_partitions)
        data, attributes = self._read_labeled_data(X, y, sample_weight)
        regressor = self._make_related_model(Ridge)._fit_source(data, data.schema)
        return self._commit(_get_fitted_attributes(regressor) | attributes)

    def fit_batches(self, source: Any, *, target: str | None = None, weight: str | None = None) -> Self:
        """Fit the model in two passes over a stream, with the same result as ``fit`` on all its rows.

        Parameters
        ----------
        source : sequence of batches, or function that returns an iterable of batches
            Each batch is ``(X, y)`` or ``(X, y, sample_weight)``, or a data frame if ``target`` is set.
        target, weight : str, default=None
            The columns of each data frame that hold y and ``sample_weight``.

        Returns
        -------
        self
        """
        self._check_params()
        return StreamSource(source, None, target, weight).run_passes(self._fit_partitions)

    def _fit_partitions(self, source: PartitionSource) -> Self:
        summary = summarize_partitions(source, LOGISTIC, self.categorical_features)
        classes, class_weights = summary.classes, None
        assert classes is not None
        if summary.has_offset:
            raise ValueError("RidgeClassifier takes no offset, but the batches have a fourth entry.")
        if self.class_weight:
            counts = np.array([summary.row_counts[label] for label in classes.tolist()])
            class_weights = compute_class_weights(self.class_weight, classes, counts)
        task = partial(_compute_sign_moments, classes, class_weights, self.categorical_features)
        moments = source.map_reduce(lambda index: task, merge_moments)
        assert moments is not None
        regressor = self._make_related_model(Ridge)._fit_source([moments], moments._schema)
        return self._commit(
            _get_fitted_attributes(regressor) | _make_class_attributes(classes, class_weights)
        )


@add_docstring_sections(
    "classes_",
    "scale_",
    "alpha_",
    "best_score_",
    "cv_results_",
    "path_",
    **DOCS,
    alphas='array-like, float or "auto"\nRegularization strengths to try, as in `RidgeCV`.',
    cv="int, splitter, iterable of (train, test) or None\n"
    "Cross-validation strategy. None is exact leave-one-out, and an integer is that many stratified folds.",
    scoring="str, callable or None\n"
    "Score to maximize. None is the negative squared error of the -1 and 1 targets for leave-one-out, and\n"
    "    accuracy if ``cv`` is set.",
)
class RidgeClassifierCV(CrossValidatedModel, _SignClassifier):
    """`RidgeClassifier` with alpha selected by cross-validation, by default exact leave-one-out."""

    _constraints: ClassVar[dict[str, Constraint]] = RidgeCV._constraints | {"class_weight": CLASS_WEIGHT}

    alphas: Any

    def __init__(
        self,
        alphas: Any = (0.1, 1.0, 10.0),
        *,
        fit_intercept: bool = True,
        scoring: Any = None,
        cv: Any = None,
        class_weight: Any = None,
        store_cv_results: bool = False,
        standardize: bool = False,
        penalty_factor: Any = None,
        lower_bounds: Any = None,
        upper_bounds: Any = None,
        rule: str = "min",
        categorical_features: Any = "from_dtype",
        handle_unknown: str = "error",
    ) -> None:
        self.alphas = alphas
        self.fit_intercept = fit_intercept
        self.scoring = scoring
        self.cv = cv
        self.class_weight = class_weight
        self.store_cv_results = store_cv_results
        self.standardize = standardize
        self.penalty_factor = penalty_factor
        self.lower_bounds = lower_bounds
        self.upper_bounds = upper_bounds
        self.rule = rule
        self.categorical_features = categorical_features
        self.handle_unknown = handle_unknown

    def fit(self, X: Any, y: Any, sample_weight: Any = None, **params: Any) -> Self:
        """Select alpha by cross-validation, and fit the model to all samples with it.

        An error or an interrupt leaves the estimator unchanged.

        Parameters
        ----------
        X : array-like, sparse matrix or data frame of shape (n, p)
            Training data. It is never modified.
        y : array-like of shape (n,) or (n, K)
            Class labels, or a matrix of label indicators.
        sample_weight : float or array-like of shape (n,), default=None
            Non-negative sample weights, used both in the fits and in the held-out scores.
        **params
            ``groups``, of shape (n,), for a splitter such as ``GroupKFold``. Other metadata for the
            splitter or the scorer requires ``sklearn.set_config(enable_metadata_routing=True)``.

        Returns
        -------
        self
        """
        self._check_params()
        if is_dask(X):
            raise TypeError(
                "RidgeClassifierCV requires X in memory. On Dask, use RidgeClassifier or "
                "LogisticRegressionCV."
            )
        data, attributes = self._read_labeled_data(X, y, sample_weight)
        routed_params = self._route_params(data.weights, params)
        template = _HeldOutClassifier()._commit(attributes)
        cv, scoring = self.cv, self.scoring
        if cv is not None:
            self._check_sparse_structure(X, data)
            labels = template._select_labels(drop_single_column(data.y_source))
            splitter = cv if hasattr(cv, "__iter__") else check_cv(cv, labels, classifier=True)
            cv = generate_split_indices(splitter, X, labels, len(labels), get_splitter_params(routed_params))
            scoring = "accuracy" if scoring is None else scoring
        regressor = self._make_related_model(
            RidgeCV, cv=cv, scoring=scoring and _LabelScorer(scoring, template)
        )
        regressor._cross_validate(X, data.y_source, data.weights, data, routed_params)
        if scoring is not None:
            regressor.path_.cv_metric = get_metric_name(scoring)
        return self._commit(_get_fitted_attributes(regressor) | attributes)

    def _check_params(self) -> None:
        super()._check_params()
        self._make_related_model(RidgeCV)._check_params()


class _HeldOutClassifier(_SignClassifier):
    """The classifier that a scorer receives for a regressor of signs, whose attributes it shares."""

    _predict_signs: Callable[[Any], NDArray[Any]]

    def decision_function(self, X: Any) -> Any:
        return drop_single_column(self._predict_signs(X))


class _LabelScorer:
    """Applies a classification scorer to a regressor and its targets of -1 and 1."""

    def __init__(self, scoring: Any, template: _HeldOutClassifier) -> None:
        self._scoring, self._scorer, self._template = scoring, get_scorer(scoring), template

    def __call__(self, regressor: Any, X: Any, signs: NDArray[Any], **params: Any) -> Any:
        attributes = vars(regressor) | vars(self._template) | {"_predict_signs": regressor.predict}
        classifier = _HeldOutClassifier()._commit(attributes)
        return self._scorer(classifier, X, classifier._select_labels(drop_single_column(signs)), **params)

    def __repr__(self) -> str:
        return repr(self._scoring)


def _is_indicator_matrix(y: Any) -> bool:
    """Whether y has several columns. Raises unless they then hold two distinct values at most."""
    shape = y.shape if hasattr(y, "shape") else np.asarray(y).shape
    if len(shape) != 2 or shape[1] < 2:
        return False
    if not is_multilabel(y):
        raise ValueError(
            f"y must hold one label for each row, or indicators of 0 and 1; got other values in shape "
            f"{shape}."
        )
    return True


def _encode_signs(codes: ClassCodes, class_count: int) -> NDArray[np.int8]:
    """1 in the column of each row's class and -1 elsewhere. With K <= 2, only the column of code 1."""
    column_codes = np.arange(class_count) if class_count > 2 else np.ones(1, np.intp)
    return np.where(codes[:, None] == column_codes, np.int8(1), np.int8(-1))


def _compute_sign_moments(
    classes: NDArray[Any],
    class_weights: FloatArray | None,
    categorical_features: Any,
    X: Any,
    y: Any,
    sample_weight: Any,
    offset: None,
) -> Moments:
    codes = encode_known_labels(y, classes)
    weights = None if sample_weight is None else read_weights(sample_weight, len(codes))
    if class_weights is not None:
        weights = apply_class_weights(class_weights, codes, weights)
    return compute_moments(X, _encode_signs(codes, len(classes)), weights, categorical_features)


def _make_class_attributes(
    classes: NDArray[Any], class_weights: FloatArray | None, *, is_multilabel: bool = False
) -> FittedAttributes:
    return {"classes_": classes, "_class_weights": class_weights, "_is_multilabel": is_multilabel}


def _get_fitted_attributes(regressor: LinearModel) -> FittedAttributes:
    return {name: value for name, value in vars(regressor).items() if name not in regressor._parameter_names}
