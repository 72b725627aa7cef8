"""`Stability`: the coefficients of an estimator on half-samples, as plain NumPy data."""

from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from riata._formatting import TableColumn, format_number, format_text_table, make_frame
from riata._validation.dtypes import FloatArray
from riata._validation.schema import FeatureNames, get_feature_label

MAX_REPR_FEATURE_COUNT = 12


@dataclass(eq=False, repr=False, kw_only=True)
class Stability:
    """The coefficients of one estimator on R half-samples, as `stability` returns them.

    With T targets or classes, each (p,) below is (T, p), except that of ``scale``.

    Attributes
    ----------
    coefs : ndarray of shape (R, p)
        The coefficients on each half-sample, in the units of X.
    feature_names : list of str or None
        The name of each coefficient.
    scale : ndarray of shape (p,) or None
        The standard deviation of each coefficient's column, pooled over the half-samples. None if the
        estimator is not riata's and its input is not numeric.
    classes : list or None
        A classifier's classes.
    alphas : ndarray of shape (A,) or None
        The ``alphas`` of `stability`, in descending order.
    path_frequency : ndarray of shape (A, p) or None
        ``frequency`` at each of them.
    """

    coefs: FloatArray
    feature_names: FeatureNames
    scale: FloatArray | None = None
    classes: list[Any] | None = None
    alphas: FloatArray | None = None
    path_frequency: FloatArray | None = None

    @property
    def frequency(self) -> FloatArray:
        """The fraction of the half-samples in which each coefficient is non-zero, of shape (p,)."""
        return np.asarray(np.mean(self.coefs != 0, axis=0))

    @property
    def mean(self) -> FloatArray:
        """The mean of each coefficient, including zeros, of shape (p,)."""
        return np.asarray(self.coefs.mean(axis=0))

    @property
    def std(self) -> FloatArray:
        """The standard deviation of each coefficient, including zeros, of shape (p,)."""
        return np.asarray(self.coefs.std(axis=0, ddof=1))

    @property
    def standardized_coefs(self) -> FloatArray | None:
        """``coefs`` per standard deviation of their columns."""
        return None if self.scale is None else self.coefs * self.scale

    def to_frame(self, backend: str = "pandas") -> Any:
        """Convert the result to a data frame with one row per coefficient.

        Parameters
        ----------
        backend : {"pandas", "polars", "pyarrow"}, default="pandas"
            The library of the result.

        Returns
        -------
        frame : data frame
            Its columns are ``target`` or ``class`` if there are several, ``feature``, ``frequency``,
            ``mean`` and ``std``, and with a ``scale``, ``standardized_mean`` and ``standardized_std``.
        """
        return make_frame(self._make_columns(np.arange(self.coefs[0].size)), backend)

    def __repr__(self) -> str:
        columns = self._make_columns(self._rank_coefficients()[:MAX_REPR_FEATURE_COUNT])
        table = [
            TableColumn(name, list(map(str, values)), is_text=True)
            if isinstance(values, list)
            else TableColumn(name, list(map(format_number, values.tolist())))
            for name, values in columns.items()
        ]
        title = f"Stability of {self.coefs.shape[-1]} features over {len(self.coefs)} half-samples"
        omitted_count = self.coefs[0].size - MAX_REPR_FEATURE_COUNT
        footer = [f"and {omitted_count} more"] if omitted_count > 0 else []
        return "\n".join([title, *format_text_table(table), *footer])

    def _make_columns(self, indices: NDArray[np.intp]) -> dict[str, Any]:
        """The table's columns for flat ``indices`` of the coefficients."""
        targets, features = np.divmod(indices, self.coefs.shape[-1])
        columns: dict[str, Any] = {}
        if self.classes is None and self.coefs.ndim == 3:
            columns["target"] = targets
        elif self.classes is not None and self.coefs.shape[1:-1] == (len(self.classes),):
            columns["class"] = [self.classes[index] for index in targets.tolist()]
        columns["feature"] = [get_feature_label(self.feature_names, index) for index in features.tolist()]
        columns |= {name: getattr(self, name).ravel()[indices] for name in ("frequency", "mean", "std")}
        if self.scale is not None:
            for name in ("mean", "std"):
                columns[f"standardized_{name}"] = columns[name] * self.scale[features]
        return columns

    def _select_target(self, target: int) -> Self:
        """The result for one target, without a target axis."""
        if self.coefs.ndim == 2:
            return self
        path_frequency = None if self.path_frequency is None else self.path_frequency[:, target]
        return replace(self, coefs=self.coefs[:, target], path_frequency=path_frequency)

    def _rank_coefficients(self) -> NDArray[np.intp]:
        """Flat indices by descending frequency, and then by ascending coefficient of variation."""
        return np.lexsort((np.arctan2(self.std, abs(self.mean)).ravel(), -self.frequency.ravel()))
