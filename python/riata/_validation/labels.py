"""Encodes class labels as indices into the sorted classes, and resolves ``class_weight``."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import issparse
from sklearn.exceptions import DataConversionWarning

from riata._runtime.warning import warn
from riata._validation.dtypes import FloatArray
from riata._validation.parameters import REAL_TYPES, InvalidParameterError

# The index of each row's class, in the narrowest unsigned type.
type ClassCodes = NDArray[np.unsignedinteger]

# As in scikit-learn, more rows than this with over half as many classes suggest a continuous target.
MAX_UNCHECKED_ROW_COUNT = 20


def read_target_vector(y: Any) -> NDArray[Any]:
    """y as a 1-D array of any dtype. As in scikit-learn, a single column is accepted with a warning."""
    if y is None:
        raise ValueError("This estimator requires y to be passed, but the target y is None.")
    if issparse(y):
        raise TypeError("y must be dense; got a sparse matrix. Pass y.toarray().")
    if np.ma.is_masked(y):
        raise ValueError("y has masked values. Drop those rows.")
    values = np.asarray(y)
    if values.dtype.kind == "T":
        values = values.astype(object)  # scikit-learn's metrics do not support variable-width strings
    elif values.dtype.kind == "U" and isinstance(y, list | tuple):
        # NumPy converts the numbers and NaN in a list of strings to strings.
        _check_label_types(set(np.asarray(y, dtype=object).flat))
    if values.ndim == 2 and values.shape[1] == 1:
        warn(
            "A column-vector y was passed when a 1d array was expected; pass y.ravel().",
            DataConversionWarning,
        )
        return values[:, 0]
    if values.ndim != 1:
        raise ValueError(f"y should be a 1d array, with one target for each row; got shape {values.shape}.")
    return values


def encode_labels(y: Any) -> tuple[NDArray[Any], ClassCodes]:
    """The sorted classes of y, and the index of each row's class."""
    labels = read_target_vector(y)
    classes = find_classes(labels)
    return classes, find_class_codes(labels, classes)


def find_classes(labels: NDArray[Any]) -> NDArray[Any]:
    """The distinct ``labels`` in ascending order. Raises for nulls, mixed types and fractional numbers."""
    if labels.dtype.kind == "O":
        distinct = set(labels.tolist())  # NumPy would sort all the objects
        _check_label_types(distinct)
        is_text = any(isinstance(label, str) for label in distinct)
        classes = np.array(sorted(distinct), dtype=object if is_text else None)
    else:
        classes = np.unique(_drop_binary_duplicates(labels))
    if classes.dtype.kind in "fmM" and not np.isfinite(classes).all():
        raise ValueError("Input y contains NaN or infinity. Drop those rows.")
    if classes.dtype.kind == "c":
        raise ValueError(f"Complex data not supported: y has dtype {classes.dtype}.")
    if classes.dtype.kind == "f" and (is_fractional := classes != np.trunc(classes)).any():
        raise ValueError(
            f"Unknown label type: continuous. A classifier requires discrete classes, but y contains "
            f"{classes[is_fractional][0]}."
        )
    return classes


def merge_classes(class_lists: Sequence[NDArray[Any]]) -> NDArray[Any]:
    """The sorted union of several results of `find_classes`."""
    # NumPy would convert numbers to strings if the lists have both.
    has_one_kind = len({classes.dtype.kind for classes in class_lists}) == 1
    return find_classes(np.concatenate(class_lists, dtype=None if has_one_kind else object))


def find_class_codes(labels: NDArray[Any], classes: NDArray[Any]) -> ClassCodes:
    """The index in ``classes``, which are sorted and include all ``labels``, of each label."""
    dtype = np.min_scalar_type(len(classes))
    if labels.dtype.kind == "O":
        code_by_label = {label: code for code, label in enumerate(classes.tolist())}
        return np.fromiter(map(code_by_label.__getitem__, labels.tolist()), dtype, len(labels))
    codes: ClassCodes = (labels == classes[1] if len(classes) == 2 else classes.searchsorted(labels)).astype(
        dtype
    )
    return codes


def warn_if_mostly_unique(class_count: int, row_count: int) -> None:
    """Warns if the number of classes suggests that y is a regression target."""
    if row_count > MAX_UNCHECKED_ROW_COUNT and class_count > round(row_count / 2):
        warn(
            f"The number of unique classes is greater than 50% of the number of samples: y has {class_count} "
            f"classes in {row_count} rows, so it may be a regression target."
        )


def compute_class_weights(class_weight: Any, classes: NDArray[Any], class_totals: NDArray[Any]) -> FloatArray:
    """The weight of each class. "balanced" equalizes the non-zero entries of ``class_totals``."""
    if not isinstance(class_weight, Mapping):
        is_present = class_totals > 0
        balanced = np.zeros(len(classes))
        balanced[is_present] = class_totals.sum() / (is_present.sum() * class_totals[is_present])
        return balanced
    labels = classes.tolist()
    unweighted_labels = [label for label in labels if label not in class_weight]
    if unweighted_labels and (unknown_keys := [key for key in class_weight if key not in labels]):
        raise InvalidParameterError(
            f"The classes, {unweighted_labels}, are not in class_weight, whose keys {unknown_keys} are not "
            "classes of y."
        )
    weights = [class_weight.get(label, 1.0) for label in labels]
    for label, weight in zip(labels, weights, strict=True):
        if not (isinstance(weight, REAL_TYPES) and 0 <= weight < np.inf):
            raise InvalidParameterError(
                f"class_weight[{label!r}] must be a finite number >= 0; got {weight!r}."
            )
    return np.array(weights, dtype=np.float64)


def apply_class_weights(
    class_weights: FloatArray, codes: ClassCodes, sample_weights: FloatArray | None
) -> FloatArray:
    """The product of each row's class weight and sample weight, as a new array."""
    weights = class_weights[codes]
    if sample_weights is not None:
        # A class weight of 0 would hide an invalid value from the core.
        if not 0 <= sample_weights.min() <= sample_weights.max() < np.inf:
            raise ValueError("sample_weight must be finite and >= 0.")
        weights *= sample_weights
    return weights


def _drop_binary_duplicates(labels: NDArray[Any]) -> NDArray[Any]:
    """``[min, max]`` if ``labels`` has no other values, else ``labels``. That is faster than hashing."""
    if labels.dtype.kind not in "biuf" or not len(labels):
        return labels
    low, high = labels.min(), labels.max()
    return np.array([low, high]) if ((labels == low) | (labels == high)).all() else labels


def _check_label_types(labels: set[Any]) -> None:
    strings = {label for label in labels if isinstance(label, str)}
    for label in labels - strings:
        if not isinstance(label, (np.bool_, *REAL_TYPES)) or label != label:
            raise ValueError(
                f"Unknown label type: y contains {label!r}, and a label must be a string, an integer or a "
                "bool. Drop the rows with NaN or null labels."
            )
        if strings:
            raise ValueError(f"y mixes strings, such as {min(strings)!r}, and numbers, such as {label!r}.")
