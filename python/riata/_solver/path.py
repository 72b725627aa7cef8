"""`Path`: the solutions on a grid of alphas, as plain NumPy data that any later release can unpickle."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import pairwise
from math import log, prod
from typing import TYPE_CHECKING, Any, Self

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import csr_array, eye_array, issparse, kron

from riata._distributed.prediction import predict_lazily
from riata._formatting import TableColumn, format_number, format_text_table, make_frame
from riata._model_selection.validation_curve import ValidationCurve, select_alpha
from riata._prediction import compute_linear_predictor
from riata._solver.criteria import PathStatistics, compute_deviance_term, compute_df
from riata._solver.family import Family
from riata._validation.dask_graph import is_dask
from riata._validation.dtypes import FloatArray
from riata._validation.levels import Categories, Level
from riata._validation.offsets import add_offset, check_offset_given
from riata._validation.schema import (
    FeatureNames,
    count_extra_coefs,
    get_feature_label,
    key_by_name,
    make_coef_names,
)

# `predict` densifies at most this many coefficients at a time (64 MB).
MAX_DENSE_COEF_COUNT = 2**23

# `predict` copies the columns in the path's support if they are at most this fraction of X.
MAX_COPIED_COLUMN_FRACTION = 1 / 16

# The repr shows at most this many evenly spaced alphas and the marked ones, with this many features each.
MAX_REPR_ROW_COUNT = 12
MAX_REPR_NAME_COUNT = 4

# The attributes that a path lacks if it has only held-out errors.
SOLUTION_ATTRIBUTES = (
    "intercepts",
    "r2",
    "dual_gaps",
    "sparse_coefs",
    "coefs",
    "n_nonzero",
    "aic",
    "bic",
    "_csr",
)


@dataclass(eq=False, repr=False, kw_only=True)
class Path:
    """A regularization path: the solutions at A descending alphas, in float64 and in the units of X.

    With T targets, each array that has an entry per alpha has a leading axis of length T. ``cv_mean`` and
    ``cv_se`` have it only with ``alpha_per_target=True``. A multinomial path has one for its classes.

    `fit_path` returns one, and a cross-validated estimator has one in ``path_``. It prints as a table.

    Attributes
    ----------
    alphas : ndarray of shape (A,)
        The regularization strengths, in descending order.
    l1_ratio : float
        The elastic-net mixing parameter, from 0 (ridge) to 1 (lasso).
    relax : float
        The weight of each penalized solution in its blend with least squares on its support.
    intercepts : ndarray of shape (A,)
        The intercept at each alpha.
    r2 : ndarray of shape (A,)
        R2 on the training data, or for a GLM the fraction of deviance explained.
    dual_gaps : ndarray of shape (A,)
        An upper bound on the difference between each objective and its minimum. NaN for a GLM.
    family, link : str
        The distribution, as in `fit_path`, and its link: "identity", "log", "logit" or "softmax".
    power : float or None
        The variance power of the Poisson, Gamma and Tweedie families.
    classes : ndarray or None
        The sorted labels of the binomial and multinomial families.
    has_offset : bool
        Whether the path was fitted with an offset, which ``predict`` then requires.
    scale : ndarray of shape (p,)
        The standard deviations used by ``standardize=True``, otherwise ones.
    feature_names : list of str or None
        The names of the columns of X.
    handle_unknown : {"error", "ignore"}
        How ``predict`` treats a level that the fit has not seen.
    cv_mean, cv_se : ndarray of shape (A,) or None
        After cross-validation, the mean held-out error and its standard error (glmnet's ``cvm`` and
        ``cvsd``). Lower is better, so a score is negated.
    cv_metric : str or None
        The name of the metric in ``cv_mean``.
    """

    alphas: FloatArray
    l1_ratio: float
    intercepts: FloatArray
    r2: FloatArray
    dual_gaps: FloatArray
    scale: FloatArray
    feature_names: FeatureNames
    cv_mean: FloatArray | None = None
    cv_se: FloatArray | None = None
    cv_metric: str | None = None
    handle_unknown: str = "error"
    family: str = "gaussian"
    power: float | None = None
    link: str = "identity"
    classes: NDArray[Any] | None = None
    has_offset: bool = False
    relax: float = 1.0
    _csr: tuple[FloatArray, NDArray[np.int64], NDArray[np.int64]]
    _categories: Categories | None = None
    _statistics: PathStatistics | None = None

    @classmethod
    def _from_fields(cls, **fields: Any) -> Self:
        """A path without `SOLUTION_ATTRIBUTES`."""
        path = cls.__new__(cls)
        vars(path).update(fields)
        return path

    if not TYPE_CHECKING:  # a type checker that saw `__getattr__` would accept any attribute

        def __getattr__(self, name):
            if name in SOLUTION_ATTRIBUTES:
                raise AttributeError(
                    "This Path has only held-out errors, and no solutions. Fit RidgeCV with store_path=True, "
                    "which is not the default with more than 100 targets."
                )
            raise AttributeError(f"'Path' object has no attribute {name!r}", name=name, obj=self)

    @property
    def _has_solutions(self) -> bool:
        return "_csr" in vars(self)

    @property
    def categories(self) -> dict[str | int, list[Level]]:
        """The sorted levels of each categorical feature, by name, or by index if there are no names."""
        return key_by_name(self._get_categories(), self.feature_names)

    @property
    def coef_names(self) -> FeatureNames:
        """The name of each coefficient; None if X had neither feature names nor categorical features."""
        categories = self._get_categories()
        return make_coef_names(
            len(self.scale) - count_extra_coefs(categories), self.feature_names, categories
        )

    @property
    def sparse_coefs(self) -> Any:
        """The coefficients in their stored form: CSR of shape (A, p), or (T * A, p) ordered by target."""
        return csr_array(self._csr, shape=(self.intercepts.size, len(self.scale)))

    @property
    def coefs(self) -> FloatArray:
        """The coefficients as a new dense array of shape (A, p)."""
        dense: FloatArray = self.sparse_coefs.toarray()
        return dense.reshape(*self.intercepts.shape, -1)

    @property
    def n_nonzero(self) -> NDArray[np.int64]:
        """The number of non-zero coefficients at each alpha."""
        return np.diff(self._csr[2]).reshape(self.intercepts.shape)

    @property
    def df(self) -> FloatArray | None:
        """The effective degrees of freedom at each alpha, with the intercept; one total for all classes.

        None for grouped and multi-task coefficients, for a path that riata 0.1 pickled, and with an L2 term
        if the family is not Gaussian or if more than 1,000 features are ever non-zero (100 in ``path_``).
        ``aic`` and ``bic`` then raise ``ValueError``.
        """
        if (statistics := self._statistics) is None:
            return None
        if "df" not in statistics:
            coefs, shape = self.sparse_coefs, self.intercepts.shape
            df = compute_df(coefs, shape, self.alphas, self.l1_ratio, self.relax, self.family, statistics)
            statistics["df"] = df
        return statistics["df"]

    @property
    def aic(self) -> FloatArray:
        """Akaike's information criterion at each alpha: ``-2 log-likelihood + 2 df``.

        The Gaussian variance is estimated at each alpha by maximum likelihood. For other families the
        deviance replaces ``-2 log-likelihood``, as ``n log(deviance)`` if they have a dispersion. n is the
        sum of the sample weights.
        """
        deviance_term, df, _ = self._compute_criterion_terms()
        return deviance_term + 2 * df

    @property
    def bic(self) -> FloatArray:
        """The Bayesian information criterion at each alpha: ``aic`` with ``log(n) df`` for ``2 df``."""
        deviance_term, df, total_weight = self._compute_criterion_terms()
        return deviance_term + log(total_weight) * df

    def predict(self, X: Any, alpha: Any = None, *, offset: Any = None) -> Any:
        """Predict the mean of the target at every alpha, or at the given ones.

        Parameters
        ----------
        X : array-like, sparse matrix, data frame or Dask collection of shape (n, p)
            Samples with the features of the fit, in the same order. Dask requires a single target.
        alpha : float or array-like, default=None
            The values to predict at, within the range of ``alphas``. The coefficients are interpolated
            linearly between the neighboring solutions.
        offset : float or array-like of shape (n,) or (n, K), default=None
            Added to the linear predictor. Required if the path was fitted with an offset.

        Returns
        -------
        predictions : ndarray of shape (n, A) or (n, T, A)
            Without the last axis if ``alpha`` is a scalar; a lazy Dask collection if X is one. A binomial
            path predicts the probability of ``classes[1]``, and a multinomial path that of each class.
        """
        if alpha is not None:
            predictions = self._interpolate(alpha).predict(X, offset=offset)
            if np.ndim(alpha):
                return predictions
            return predictions.iloc[:, 0] if hasattr(predictions, "iloc") else predictions[..., 0]
        check_offset_given(offset, self.has_offset, "Path")
        if is_dask(X):
            if self.intercepts.ndim > 1:
                raise TypeError("A Path with several targets requires X in memory. Pass X.compute().")
            return predict_lazily(replace(self, _statistics=None), X, offset=offset)
        linear_predictor = self._compute_linear_predictor(X)
        add_offset(linear_predictor if self.intercepts.ndim > 1 else linear_predictor[:, None], offset)
        return self._get_family().compute_mean(linear_predictor)

    def _compute_criterion_terms(self) -> tuple[FloatArray, FloatArray, float]:
        """-2 times the log-likelihood, the degrees of freedom, and the sum of the sample weights."""
        r2 = self.r2
        if self._statistics is None:
            raise ValueError(
                "This Path lacks the row count and the variance of y that aic and bic require, because an "
                "earlier version of riata computed it. Fit it again."
            )
        if (df := self.df) is None:
            raise ValueError(
                "aic and bic require the degrees of freedom, which a Path lacks for grouped or multi-task "
                "coefficients, and with an L2 term for a GLM or for more than 1,000 features in its supports "
                "(100 in path_). Use cross-validation, or riata.effective_df on a model at one alpha."
            )
        return compute_deviance_term(r2, self.family, self._statistics), df, self._statistics["total_weight"]

    def _interpolate(self, alpha: Any) -> Path:
        """A path that predicts at ``alpha``, a scalar or a vector."""
        alphas, (alpha_max, alpha_min) = np.array(alpha, dtype=np.float64, ndmin=1), self.alphas[[0, -1]]
        if alphas.ndim > 1 or alphas.size == 0 or not ((alpha_min <= alphas) & (alphas <= alpha_max)).all():
            raise ValueError(
                f"alpha must be a number or a list of numbers from {float(alpha_min)} to {float(alpha_max)}, "
                f"the range of this Path; got {alpha!r}."
            )
        count = len(self.alphas)
        positions = np.interp(-alphas, -self.alphas, np.arange(count))
        previous_indices = np.floor(positions).astype(np.intp)
        next_indices, fractions = np.minimum(previous_indices + 1, count - 1), positions - previous_indices
        rows = np.tile(np.arange(len(alphas)), 2)
        weights = csr_array(
            (np.r_[1 - fractions, fractions], (rows, np.r_[previous_indices, next_indices])),
            (len(alphas), count),
        )
        coefs = kron(eye_array(self.intercepts.size // count), weights, format="csr") @ self.sparse_coefs
        csr = coefs.data, coefs.indices, coefs.indptr
        return replace(self, alphas=alphas, intercepts=self.intercepts @ weights.T, _csr=csr)

    def _find_support(self) -> NDArray[np.intp]:
        """The columns whose coefficient is non-zero at any alpha."""
        return np.flatnonzero(np.bincount(self._csr[1]))

    def _get_categories(self) -> Categories:
        return self._categories or {}

    def _get_family(self) -> Family:
        return Family(self.family, self.power, self.link)

    def _compute_linear_predictor(self, X: Any) -> NDArray[Any]:
        coefs, intercepts, names = self.sparse_coefs, self.intercepts.ravel(), self.feature_names
        support = self._find_support()
        is_indexable = type(X) is np.ndarray or (issparse(X) and X.format in ("csr", "csc"))
        if (
            is_indexable
            and not self._categories
            and 0 < len(support) <= MAX_COPIED_COLUMN_FRACTION * coefs.shape[1]
        ):
            # One cheap product validates all of X before NumPy or SciPy indexes it.
            compute_linear_predictor(X, np.zeros(coefs.shape[1]), 0.0, names, "Path")
            X, coefs, names = X[:, support], coefs[:, support], None
        block_size = max(1, MAX_DENSE_COEF_COUNT // coefs.shape[1])
        slices = [slice(start, start + block_size) for start in range(0, len(intercepts), block_size)]
        blocks = [
            compute_linear_predictor(
                X,
                coefs[each].toarray(),
                intercepts[each],
                names,
                "Path",
                None,
                self._categories,
                self.handle_unknown,
            )
            for each in slices
        ]
        predictions = blocks[0] if len(blocks) == 1 else np.hstack(blocks)
        return predictions.reshape(-1, *self.intercepts.shape)

    def to_frame(self, backend: str = "pandas") -> Any:
        """Convert the path to a data frame with one row per alpha, and per target if there are several.

        Parameters
        ----------
        backend : {"pandas", "polars", "pyarrow"}, default="pandas"
            The library of the result.

        Returns
        -------
        frame : data frame
            Its columns are ``alpha``, ``n_nonzero``, ``r2``, ``cv_mean`` and ``cv_se`` after
            cross-validation, and ``entering``: the non-zero features that were zero at the previous alpha.
        """
        columns = self._make_table_columns()
        if self._has_solutions:
            entering = self._find_entering_features(np.arange(self.r2.size))
            names = self.coef_names
            columns["entering"] = [_format_features(features, names) for features in entering]
        return make_frame(columns, backend)

    def __repr__(self) -> str:
        row_count = prod(self._get_table_shape())
        rows = np.linspace(0, row_count - 1, min(row_count, MAX_REPR_ROW_COUNT)).round().astype(np.intp)
        marked_rows = self._find_marked_rows()
        rows = np.union1d(rows, np.array([each[0] for each in marked_rows.values()], np.intp))
        table = [
            TableColumn(name, [_format_value(name, value) for value in column[rows]])
            for name, column in self._make_table_columns().items()
        ]
        if marked_rows:
            marks = [", ".join(rule for rule, marked in marked_rows.items() if row in marked) for row in rows]
            table.append(TableColumn("rule", marks, is_text=True))
        if self._has_solutions:
            names = self.coef_names
            entering = [
                _format_features(features, names, MAX_REPR_NAME_COUNT)
                for features in self._find_entering_features(rows)
            ]
            table.append(TableColumn("entering", entering, is_text=True))
        title = f"Path of {len(self.alphas)} alphas, {len(self.scale)} features, l1_ratio={self.l1_ratio:g}"
        if self.relax != 1:
            title += f", relax={self.relax:g}"
        if self.family != "gaussian":
            title += f", family={self.family!r}"
        if self.cv_metric:
            title += f", cross-validated on {self.cv_metric}"
        if len(rows) < row_count:
            title += f" ({len(rows)} of {row_count} rows)"
        return "\n".join([title, *format_text_table(table)])

    def _find_marked_rows(self) -> dict[str, NDArray[np.intp]]:
        """The row of the table that each rule selects for each target; empty without cross-validation."""
        if self.cv_mean is None or np.isnan(self.cv_mean).all(axis=-1).any():
            return {}
        curve = ValidationCurve(self.cv_mean, self.cv_se, self.cv_metric or "")
        first_rows = np.arange(0, prod(self._get_table_shape()), len(self.alphas))
        rules = ["min"] if self.cv_se is None else ["min", "1se"]
        return {rule: first_rows + select_alpha(self.alphas, curve, rule)[0] for rule in rules}

    def _get_solution(self, alpha_indices: Any, target: int | None = None) -> tuple[FloatArray, FloatArray]:
        """Coefficients (T, p) and intercepts (T,) at one index of the grid, or at one per target.

        With ``target``, T is 1.
        """
        data, indices, indptr = self._csr
        rows = np.arange(0, self.intercepts.size, len(self.alphas)) + alpha_indices
        rows = rows if target is None else rows[[target]]
        coef = np.zeros((len(rows), len(self.scale)))
        for index, row in enumerate(rows):
            entries = slice(indptr[row], indptr[row + 1])
            coef[index, indices[entries]] = data[entries]
        return coef, self.intercepts.ravel()[rows]

    def _get_table_shape(self) -> tuple[int, ...]:
        """(A,), or (T, A) if the results differ between targets."""
        return self.r2.shape if self._has_solutions else np.asarray(self.cv_mean).shape

    def _make_table_columns(self) -> dict[str, Any]:
        shape = self._get_table_shape()
        columns = {
            "target": np.arange(shape[0])[:, None] if len(shape) == 2 else None,
            "alpha": self.alphas,
            "n_nonzero": getattr(self, "n_nonzero", None),
            "r2": getattr(self, "r2", None),
            "cv_mean": self.cv_mean,
            "cv_se": self.cv_se,
        }
        return {
            name: np.broadcast_to(values, shape).flatten()
            for name, values in columns.items()
            if values is not None
        }

    def _find_entering_features(self, rows: NDArray[np.intp]) -> Iterator[NDArray[np.int64]]:
        """For each of the ascending ``rows``, the features that were zero in the target's previous one."""
        _, indices, indptr = self._csr
        for previous_row, row in pairwise([-1, *rows]):
            was_nonzero = np.zeros(len(self.scale), dtype=bool)
            if previous_row // len(self.alphas) == row // len(self.alphas):
                was_nonzero[indices[indptr[previous_row] : indptr[previous_row + 1]]] = True
            support = indices[indptr[row] : indptr[row + 1]]
            yield support[~was_nonzero[support]]


def _format_features(features: NDArray[np.int64], names: FeatureNames, limit: int | None = None) -> str:
    labels = [get_feature_label(names, index) for index in features[:limit]]
    omitted_count = len(features) - len(labels)
    return ", ".join(labels) + (f" and {omitted_count} more" if omitted_count else "")


def _format_value(column: str, value: Any) -> str:
    if column == "r2":
        return f"{value:z.4f}"  # the null model's is zero only up to rounding error
    return format_number(value)
