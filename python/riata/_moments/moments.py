"""`Moments`: the mergeable sufficient statistics of a linear model with squared loss."""

import os
from collections.abc import Iterable, Sequence
from functools import partial
from math import inf
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from riata import _riata
from riata._distributed.map_reduce import map_reduce
from riata._moments import gram, serialization
from riata._moments.reindexing import find_features, find_source_coefs, take_features
from riata._moments.streams import read_batches, split_frames
from riata._runtime.config import make_runtime
from riata._validation.categorical import CategoricalFeatures, check_known_labels
from riata._validation.dask_graph import is_dask
from riata._validation.errors import CORE_ERRORS, translate_core_error
from riata._validation.inputs import TrainingData, read_training_data
from riata._validation.levels import Level, find_level_indices
from riata._validation.parameters import REAL_TYPES, check_params
from riata._validation.schema import (
    DataSchema,
    check_features_match,
    check_same_column_types,
    describe_column,
    key_by_name,
    merge_schemas,
)


class Moments:
    """Sufficient statistics of a data set: the total weight, means and centered cross-products of ``[X y]``.

    They take ``8 (p + T)^2`` bytes for p coefficients and T targets, whatever the number of rows, and
    ``fit_moments`` computes from them the same model as ``fit`` does from X and y. ``a + b`` and
    ``sum(parts)`` give the moments of the concatenated rows, with the union of their levels. ``c * a``
    multiplies the weight of every row by c. A ``Moments`` is immutable.

    If some columns are nearly collinear, the moments also store a triangular factor of the data, which
    preserves the precision that cross-products lose and doubles their size.

    Create one with :meth:`from_data`, :meth:`from_batches`, :meth:`from_gram` or :meth:`load`.

    Examples
    --------
    >>> total = Moments.from_data(X_monday, y_monday) + Moments.from_data(X_tuesday, y_tuesday)
    >>> model = Lasso(0.1).fit_moments(total)
    """

    __slots__ = ("_core", "_schema")
    __array_ufunc__ = None  # a NumPy scalar defers to `__rmul__`

    def __init__(self, core: _riata.Moments, schema: DataSchema) -> None:
        if not isinstance(core, _riata.Moments):
            raise TypeError("Create a Moments with Moments.from_data, Moments.from_gram or Moments.load.")
        self._core = core
        self._schema = schema

    @classmethod
    def from_data(
        cls,
        X: Any,
        y: Any,
        sample_weight: Any = None,
        *,
        categorical_features: Any = "from_dtype",
        handle_unknown: str = "error",
    ) -> Moments:
        """Compute the moments in one pass.

        Parameters
        ----------
        X : array-like, sparse matrix, data frame or Dask collection of shape (n, p)
            The features. n may be 0.
        y : array-like of shape (n,) or (n, T)
            Target values.
        sample_weight : float or array-like of shape (n,), default=None
            Non-negative sample weights.
        categorical_features : str, list of names or indices, mask or None, default="from_dtype"
            The columns that are expanded to one for each level, as in `Lasso`.
        handle_unknown : {"error", "ignore"}, default="error"
            Ignored. Moments keep every level, and the estimator's parameter applies to predictions.

        Returns
        -------
        moments : Moments
        """
        check_params("Moments.from_data", locals())
        return compute_moments(X, y, sample_weight, categorical_features)

    @classmethod
    def from_batches(
        cls,
        batches: Iterable[Any],
        *,
        target: str | Sequence[str] | None = None,
        weight: str | None = None,
        categorical_features: Any = "from_dtype",
    ) -> Moments:
        """Compute the moments of a stream in one pass.

        Parameters
        ----------
        batches : iterable of (X, y) or (X, y, sample_weight)
            Read once, one batch at a time.
        target : str or list of str, default=None
            If set, each batch is a pandas, polars or Arrow frame, and these are its columns that form y.
            The other columns form X.
        weight : str, default=None
            With ``target``, the column that holds the sample weights.
        categorical_features : str, list of names or indices, mask or None, default="from_dtype"
            The columns that are expanded to one for each level, as in `Lasso`.

        Returns
        -------
        moments : Moments
        """
        check_params("Moments.from_batches", locals())
        total: Moments | None = None
        runtime = make_runtime(allow_progress=False)

        def add_batch(X: Any, y: Any, sample_weight: Any) -> None:
            nonlocal total
            total = add_rows(total, X, y, sample_weight, categorical_features, runtime)

        read_batches(split_frames(batches, target, weight), add_batch)
        assert total is not None
        return factor_deferred_rows(total, runtime)

    @classmethod
    def from_gram(
        cls,
        xx: ArrayLike,
        xy: ArrayLike,
        yy: ArrayLike,
        *,
        x_sum: ArrayLike,
        y_sum: ArrayLike,
        n_rows: int,
        weight: float | None = None,
        centered: bool = False,
        feature_names: Sequence[str] | None = None,
    ) -> Moments:
        """Create moments from sums that were computed elsewhere, such as in SQL or on a GPU.

        Parameters
        ----------
        xx, xy, yy : array-like
            ``X.T @ X``, ``X.T @ y`` and ``y.T @ y``: of shapes (p, p), (p,) and () for a 1-D y, or (p, p),
            (p, T) and (T, T). Weights multiply each row's term, here and in the sums.
        x_sum, y_sum : array-like
            The sums of the columns, of shape (p,), and () or (T,).
        n_rows : int
            The number of rows.
        weight : float, optional
            The sum of the sample weights. The default is ``n_rows``.
        centered : bool, default=False
            Whether the means were subtracted before computing the products (but not the sums). Prefer this:
            uncentered products lose precision if a column's mean is far larger than its standard deviation.
        feature_names : sequence of str, optional
            The names of the p columns.

        Returns
        -------
        moments : Moments

        Warns
        -----
        RuntimeWarning
            If centering the products loses more than half of the significant digits of a column.
        """
        products, sums = gram.assemble_products(xx, xy, yy, x_sum, y_sum)
        n_features = np.size(x_sum)
        names = gram.validate_feature_names(feature_names, n_features)
        schema = DataSchema(n_features, names, np.dtype(np.float64), len(sums) - n_features, np.ndim(xy) == 1)
        return cls(gram.make_core_moments(products, sums, n_rows, weight, centered, schema), schema)

    @classmethod
    def load(cls, path: str | os.PathLike[str]) -> Moments:
        """Read a file written by :meth:`save`.

        Parameters
        ----------
        path : str or path-like
            The file to read. A corrupt or unsupported file raises ``ValueError``.

        Returns
        -------
        moments : Moments
        """
        return cls(*serialization.read_file(path))

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write an ``.npz`` file that contains no pickle.

        Parameters
        ----------
        path : str or path-like
            The file to write, with no suffix added. An existing file is replaced atomically.
        """
        serialization.write_file(path, factor_deferred_rows(self)._core, self._schema)

    def select(self, columns: Iterable[str | int]) -> Moments:
        """Return the moments of a subset of the features, and of y.

        Parameters
        ----------
        columns : iterable of str or int
            The names or indices of the columns of X to keep, in the order of the result.

        Returns
        -------
        moments : Moments
        """
        features = find_features(self._schema, columns)
        return _reindex_moments(self, take_features(self._schema, features), features, make_runtime())

    @property
    def n_rows(self) -> int:
        """The number of rows, including those of weight 0."""
        return self._core.n_rows

    @property
    def n_features(self) -> int:
        """The number of columns of X."""
        return self._schema.n_features

    @property
    def n_targets(self) -> int:
        """The number of columns of y."""
        return self._core.n_targets

    @property
    def feature_names(self) -> list[str] | None:
        """The names of the columns of X, if it had any."""
        return None if self._schema.feature_names is None else list(self._schema.feature_names)

    @property
    def categories(self) -> dict[str | int, list[Level]]:
        """The sorted levels of each categorical feature, by name, or by index if there are no names."""
        return key_by_name(self._schema.categories, self._schema.feature_names)

    @property
    def coef_names(self) -> list[str] | None:
        """The names of the first p entries of ``mean``; None without feature names and levels."""
        return None if (names := self._schema.coef_names) is None else list(names)

    @property
    def weight(self) -> float:
        """The sum of the sample weights."""
        return self._core.weight

    @property
    def mean(self) -> NDArray[np.float64]:
        """The weighted means of the columns of ``[X y]``, where X has a column for each level."""
        return self._core.origin + self._core.offset

    @property
    def cross(self) -> NDArray[np.float64]:
        """The weighted, centered cross-products of ``[X y]``; divide by ``weight`` for the covariance."""
        return self._core.cross

    def __add__(self, other: Moments) -> Moments:
        if not isinstance(other, Moments):
            return NotImplemented
        return merge_moments([self, other])

    def __radd__(self, other: int) -> Moments:
        # The built-in sum starts from 0.
        return self if isinstance(other, int) and other == 0 else NotImplemented

    def __mul__(self, factor: float) -> Moments:
        if not isinstance(factor, REAL_TYPES):
            return NotImplemented
        if not 0 <= factor < inf:
            raise ValueError(f"The factor of a Moments must be finite and >= 0; got {factor!r}.")
        try:
            return Moments(self._core.scale(float(factor), make_runtime()), self._schema)
        except CORE_ERRORS as error:
            raise translate_core_error(error, self._schema) from None

    __rmul__ = __mul__

    def __getstate__(self) -> dict[str, NDArray[Any]]:
        return serialization.encode_arrays(factor_deferred_rows(self)._core, self._schema)

    def __setstate__(self, state: dict[str, NDArray[Any]]) -> None:
        self._core, self._schema = serialization.decode_arrays(state)

    def __sizeof__(self) -> int:
        # Dask uses this to schedule tasks and to spill results to disk.
        column_count = self._schema.n_coefs + self.n_targets
        null_space = self._core.null_space
        row_count = column_count + self._core.factor_row_count + (len(null_space[0]) if null_space else 0) + 3
        return object.__sizeof__(self) + 8 * column_count * row_count

    def __repr__(self) -> str:
        return (
            f"Moments(n_rows={self.n_rows}, n_features={self.n_features}, n_targets={self.n_targets}, "
            f"weight={self.weight:g})"
        )


def compute_moments(
    X: Any, y: Any, sample_weight: Any, categorical_features: CategoricalFeatures = "from_dtype"
) -> Moments:
    """The moments of all rows, in memory or on Dask."""
    if is_dask(X):
        compute_partition = partial(compute_moments, categorical_features=categorical_features)
        return map_reduce(compute_partition, merge_moments, X, y, sample_weight)
    data = read_training_data(
        X, y, sample_weight, allow_empty=True, categorical_features=categorical_features
    )
    runtime = make_runtime()
    return factor_deferred_rows(accumulate_moments(data, [None], None, runtime)[0], runtime)


def add_rows(
    total: Moments | None,
    X: Any,
    y: Any,
    sample_weight: Any,
    categorical_features: CategoricalFeatures,
    runtime: _riata.Runtime,
) -> Moments:
    """``total``, if any, with these rows added. They are in memory or on Dask."""
    if is_dask(X):
        moments = compute_moments(X, y, sample_weight, categorical_features)
        return merge_moments([total, moments], runtime) if total else moments
    data = read_training_data(
        X, y, sample_weight, allow_empty=True, categorical_features=categorical_features
    )
    return accumulate_moments(data, [total], None, runtime)[0]


def compute_split_moments(
    data: TrainingData, splits: _riata.Splits, runtime: _riata.Runtime
) -> list[Moments]:
    """The moments of the test set of each split."""
    parts = accumulate_moments(data, [None] * len(splits), splits, runtime)
    return [factor_deferred_rows(part, runtime) for part in parts]


def accumulate_moments(
    data: TrainingData,
    totals: Sequence[Moments | None],
    splits: _riata.Splits | None,
    runtime: _riata.Runtime,
) -> list[Moments]:
    """Adds the rows of each test set of ``splits``, or else all rows, to the matching entry of ``totals``.

    This is faster than merging, because rows added to a well-conditioned total need no conditioning check.
    A result with no more rows than columns keeps its centered rows, until `factor_deferred_rows` or a merge.
    """
    schema = data.schema
    if any(total is not None and total._schema != schema for total in totals):
        earlier = [(total._schema, total.n_rows) for total in totals if total is not None]
        schema = merge_schemas([*earlier, (schema, data.x.shape[0])])
        data = data.extend_levels(schema.categories)
        totals = [total and align_levels(total, schema, runtime) for total in totals]
    core_totals = [None if total is None else total._core for total in totals]
    try:
        results = _riata.Moments.accumulate(data.x, data.y, data.weights, core_totals, splits, runtime)
    except CORE_ERRORS as error:
        raise translate_core_error(error, schema) from None
    return [Moments(result, schema) for result in results]


def merge_moments(parts: Sequence[Moments], runtime: _riata.Runtime | None = None) -> Moments:
    """The moments of the rows of all ``parts``, in one merge."""
    schema, runtime = compute_common_schema(parts), runtime or make_runtime()
    cores = [align_levels(part, schema, runtime)._core for part in parts]
    try:
        return Moments(_riata.Moments.merge(cores, runtime), schema)
    except CORE_ERRORS as error:
        raise translate_core_error(error, schema) from None


def align_levels(moments: Moments, schema: DataSchema, runtime: _riata.Runtime) -> Moments:
    """``moments`` with the levels of ``schema``: new ones have no rows, and others are dropped."""
    if moments._schema.categories == schema.categories:
        return moments
    schema = moments._schema._replace(categories=schema.categories)
    return _reindex_moments(moments, schema, range(schema.n_features), runtime)


def match_fitted_schema(
    moments: Moments, fitted: DataSchema, model_name: str, *, ignore_unknown: bool
) -> Moments:
    """``moments`` with the levels of a fitted model. Raises where ``predict`` on their rows would."""
    schema = moments._schema
    check_features_match(
        model_name, fitted.feature_names, fitted.n_features, schema.feature_names, schema.n_features
    )
    if moments.n_rows:
        check_same_column_types(fitted, schema.categories, "in fit")
    for index, levels in fitted.categories.items():
        labels = schema.categories.get(index, [])
        column = describe_column(index, schema.feature_names)
        check_known_labels(labels, find_level_indices(levels, labels), levels, column, ignore_unknown)
    return align_levels(moments, fitted, make_runtime())


def factor_deferred_rows(moments: Moments, runtime: _riata.Runtime | None = None) -> Moments:
    """``moments`` with a triangular factor in place of any rows that `accumulate_moments` kept."""
    return merge_moments([moments], runtime) if moments._core.is_deferred else moments


def compute_common_schema(parts: Iterable[Moments]) -> DataSchema:
    """The schema of the concatenated rows of ``parts``. Raises ``ValueError`` if their columns differ."""
    return merge_schemas([(part._schema, part.n_rows) for part in parts])


def _reindex_moments(
    moments: Moments, schema: DataSchema, features: Iterable[int], runtime: _riata.Runtime
) -> Moments:
    sources = find_source_coefs(moments._schema, schema, features)
    try:
        return Moments(moments._core.reindex(sources, runtime), schema)
    except CORE_ERRORS as error:
        raise translate_core_error(error, schema) from None
