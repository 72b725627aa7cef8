"""`SingleAlphaRegressor`: the fit methods of the regressors that take alpha as a parameter."""

from collections.abc import Callable, Iterable, Sequence
from functools import partial
from typing import Any, Self

import numpy as np

from riata._estimators.base import DerivedAttribute
from riata._estimators.regressor import LinearRegressor
from riata._moments.accumulators import TotalAccumulator
from riata._moments.moments import Moments, compute_moments, factor_deferred_rows
from riata._moments.streams import read_batch, split_frames
from riata._runtime.config import make_runtime
from riata._validation.dask_graph import is_dask


class _HiddenAfterFit:
    """A method that is absent from a model whose fit kept no moments, so that ``hasattr`` is accurate."""

    def __init__(self, method: Callable[..., Any]) -> None:
        self.method = method

    def __get__(self, model: object, owner: type | None = None) -> Any:
        if hasattr(model, "n_features_in_") and not hasattr(model, "_accumulated"):
            raise AttributeError(
                "partial_fit cannot continue from fit, which does not keep the moments of X and y. Start "
                "from an unfitted model (sklearn.base.clone makes one), or from fit_batches or fit_moments."
            )
        return self.method.__get__(model, owner)


def _hide_after_fit[Method: Callable[..., Any]](method: Method) -> Method:
    return _HiddenAfterFit(method)  # type: ignore[return-value]


class SingleAlphaRegressor(LinearRegressor):
    """The base of the regressors that do not cross-validate."""

    # The moments of all batches so far, and the number of those batches.
    _accumulated: tuple[Moments, int]

    @DerivedAttribute
    def moments_(self) -> Moments:
        """The moments of the rows that the model was fitted to."""
        if "_accumulated" not in self.__dict__:
            raise AttributeError(
                "moments_ is set by fit_batches, fit_moments and partial_fit. fit does not keep the moments; "
                "use Moments.from_data and fit_moments instead."
            )
        return factor_deferred_rows(self._accumulated[0])

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Fit the model. An error or an interrupt leaves the estimator unchanged.

        Parameters
        ----------
        X : array-like, sparse matrix, data frame or Dask collection of shape (n, p)
            Training data. It is never modified.
        y : array-like of shape (n,) or (n, T)
            Target values.
        sample_weight : float or array-like of shape (n,), default=None
            Non-negative sample weights.

        Returns
        -------
        self
        """
        self._check_params()
        if type(X) is not np.ndarray and is_dask(X):
            moments = compute_moments(
                X, y, self._drop_uniform_weight(sample_weight), self.categorical_features
            )
            return self._fit_source([moments], moments._schema)
        data = self._read_data(X, y, sample_weight)
        return self._fit_source(data, data.schema)

    def fit_moments(self, moments: Moments) -> Self:
        """Fit the model from sufficient statistics. ``partial_fit`` can continue from the result.

        Parameters
        ----------
        moments : Moments
            The moments of the training data.

        Returns
        -------
        self
        """
        self._check_params()
        if not isinstance(moments, Moments):
            raise TypeError(
                f"moments must be a Moments; got {type(moments).__name__}. Merge several with sum()."
            )
        return self._fit_accumulated(moments, 0)

    def fit_batches(
        self, batches: Iterable[Any], *, target: str | Sequence[str] | None = None, weight: str | None = None
    ) -> Self:
        """Fit the model in one pass over a stream, with the same result as ``fit`` on all its rows.

        ``partial_fit`` can continue from the result.

        Parameters
        ----------
        batches : iterable of (X, y) or (X, y, sample_weight)
            Read once, one batch at a time. An error leaves the estimator unchanged, and the exception's
            ``moments`` attribute is a list with the moments of the batches read so far, if any.
        target : str or list of str, default=None
            If set, each batch is a pandas, polars or Arrow frame, and these are its columns that form y.
            The other columns form X.
        weight : str, default=None
            With ``target``, the column that holds the sample weights.

        Returns
        -------
        self
        """
        self._check_params()
        accumulator = TotalAccumulator(self.categorical_features)
        with accumulator.attach_moments_on_error():
            batches = split_frames(batches, target, weight)
            batch_count = accumulator.read_stream(batches, self._get_n_jobs(), self._check_first_batch)
            return self._fit_accumulated(accumulator.get_parts()[0], batch_count)

    @_hide_after_fit
    def partial_fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Add a batch and refit, with the same result as ``fit`` on all batches so far.

        An invalid batch raises and leaves the estimator unchanged. Each call solves the problem again, which
        ``fit_batches`` does only once. This method is unavailable after ``fit``, which keeps no moments.

        Parameters
        ----------
        X, y, sample_weight
            One batch, as for ``fit``.

        Returns
        -------
        self
        """
        self._check_params()
        total, batch_count = getattr(self, "_accumulated", (None, 0))
        accumulator = TotalAccumulator(self.categorical_features, total)
        add_batch = partial(accumulator.add_batch, runtime=make_runtime(self._get_n_jobs()))
        read_batch((X, y, sample_weight), batch_count, add_batch)
        if not accumulator.get_parts():
            raise ValueError("The first batch has no rows to fit.")
        return self._fit_accumulated(accumulator.get_parts()[0], batch_count + 1, has_all_levels=False)

    def _fit_accumulated(self, total: Moments, batch_count: int, *, has_all_levels: bool = True) -> Self:
        schema = total._schema._replace(has_all_levels=has_all_levels)
        return self._fit_source([total], schema, extra_attributes={"_accumulated": (total, batch_count)})
