"""`LinearClassifier`, the base of the classifiers: decision function, labels and accuracy."""

from typing import Any, ClassVar

import numpy as np
from numpy.typing import NDArray
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.metrics import accuracy_score

from riata._distributed.prediction import predict_lazily
from riata._estimators.base import LinearModel
from riata._estimators.row_scores import compute_row_mean
from riata._validation.dask_graph import is_dask
from riata._validation.dtypes import FloatArray
from riata._validation.labels import read_target_vector
from riata._validation.parameters import NONE, Constraint, one_of

CLASS_WEIGHT = (
    NONE | one_of("balanced") | Constraint(lambda value: isinstance(value, dict), "a dict by class")
)

CLASSIFIER_DOCS = {"classes_": "ndarray of shape (K,)\nThe K class labels, in ascending order."}


# Repeating `BaseEstimator` puts it after `ClassifierMixin` in the MRO, as scikit-learn requires.
class LinearClassifier(LinearModel, ClassifierMixin, BaseEstimator):  # type: ignore[misc]
    """The base of the classifiers. Two classes share one linear predictor, that of ``classes_[1]``."""

    _has_summed_loss: ClassVar[bool] = True

    classes_: NDArray[Any]
    # The weight of each class in the fit, or None if `class_weight` was not set.
    _class_weights: FloatArray | None = None

    def decision_function(self, X: Any) -> Any:
        """Compute the linear predictor of each class.

        Parameters
        ----------
        X : array-like, sparse matrix, data frame or Dask collection of shape (n, p)
            Samples with the features seen in ``fit``, in the same order.

        Returns
        -------
        scores : ndarray of shape (n,) or (n, K)
            With two classes, a positive score predicts ``classes_[1]``. A lazy Dask collection if X is one.
        """
        if type(X) is not np.ndarray and is_dask(X):
            return predict_lazily(self, X, "decision_function")
        return drop_single_column(self._compute_linear_predictor(X))

    def predict(self, X: Any) -> Any:
        """Predict the class with the highest score.

        Parameters
        ----------
        X : array-like, sparse matrix, data frame or Dask collection of shape (n, p)
            Samples with the features seen in ``fit``, in the same order.

        Returns
        -------
        y : ndarray of shape (n,)
            Labels from ``classes_``; a lazy Dask collection if X is one.
        """
        if type(X) is not np.ndarray and is_dask(X):
            return predict_lazily(self, X)
        return self._select_labels(self.decision_function(X))

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """Return the accuracy of the predictions.

        Parameters
        ----------
        X : array-like, sparse matrix, data frame or Dask collection of shape (n, p)
            Samples with the features seen in ``fit``, in the same order.
        y : array-like of shape (n,)
            True labels.
        sample_weight : float or array-like of shape (n,), default=None
            Sample weights.

        Returns
        -------
        score : float
        """
        return self._compute_accuracy(X, y, sample_weight, None)

    def _compute_accuracy(self, X: Any, y: Any, sample_weight: Any, offset: Any) -> float:
        return compute_row_mean(_sum_correct_weights, self, "predict", X, y, sample_weight, offset)

    def _select_labels(self, scores: NDArray[Any]) -> NDArray[Any]:
        codes = select_class_codes(scores, is_binary=scores.ndim == 1)
        # A ridge classifier that was fitted to one class can give the code 1, which is clipped to 0.
        labels: NDArray[Any] = np.asarray(self.classes_).take(codes, mode="clip")
        return labels


def select_class_codes(scores: NDArray[Any], *, is_binary: bool) -> NDArray[Any]:
    """The index of the predicted class. Unless there are two classes, they are axis 1 of ``scores``."""
    return (scores > 0).view(np.uint8) if is_binary else np.asarray(scores.argmax(axis=1))


def drop_single_column(scores: NDArray[Any]) -> NDArray[Any]:
    """``scores`` with shape (n,) if it is (n, 1)."""
    return scores.ravel() if scores.shape[1:] == (1,) else scores


def _sum_correct_weights(y: Any, predictions: NDArray[Any], sample_weight: FloatArray) -> Any:
    labels = read_target_vector(y) if np.ndim(y) == 1 else y
    return accuracy_score(labels, predictions, normalize=False, sample_weight=sample_weight)
