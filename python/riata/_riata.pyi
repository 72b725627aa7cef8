"""The compiled core. n rows, p features, T targets, A alphas, K splits.

At alpha ``a`` it minimizes, with ``v = s / sum(s)`` and an optional unpenalized intercept,

    1/2 sum_i v_i r_i^2 + a * sum_j (l1_j |w_j| + 1/2 l2_j w_j^2)    subject to lower_j <= w_j <= upper_j.

Long calls release the GIL and can be interrupted. Inputs are read in place and never written to.
Bad values raise ``ValueError``, and a job that cannot fit raises ``MemoryError`` with its size.
"""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, final

import numpy as np
from numpy.typing import NDArray

type _Floats = NDArray[np.float64]
type _Ints = NDArray[np.int64]

__version__: str

# How a solution ended, from best to worst.
EXACT: int  # the optimum, to rounding
CERTIFIED: int  # duality gap at most 2 * tol * objective
ILL_CONDITIONED: int  # optimal, but rounding leaves fewer digits in the coefficients than promised
UNCONVERGED: int  # reached max_iter

class NonFinite(ValueError):
    """``args`` is ``(source, column, kind)``: "X" or "y", an index, and "NaN", "infinity" or "overflow"."""

def list_methods() -> list[str]:
    """The names of the core's optional methods."""

def override_methods(
    *, forced: Sequence[str] = ..., disabled: Sequence[str] = ..., traced_thread_count: int | None = None
) -> None:
    """For tests and benchmarks: replaces the overrides of all later fits in this process. Clears the traces.

    A ``forced`` method runs wherever it applies, whatever its cost. With ``traced_thread_count``, a fit on
    one thread splits its work as for that many, and records it for `take_task_trace`.
    """

def take_method_trace() -> list[str]:
    """The optional methods that have run since the last call."""

def take_task_trace() -> list[tuple[str | None, float]]:
    """The starts and ends of parallel regions and their tasks since the last call, as ``(label, seconds)``.

    Regions and tasks nest alternately. The label of an end is None. On Linux, the clock is the thread's CPU
    time.
    """

def available_threads() -> int:
    """The cores that this process may use, given its affinity mask and container quota."""

def count_codes(codes: NDArray[Any], table_length: int) -> _Ints:
    """How often each entry of a table is selected by 1-D integer ``codes``, as in `Matrix.columns`."""

@final
class Runtime:
    """Limits for one job. ``progress(stage, done, total)`` is called on the caller's thread while it runs."""

    def __new__(
        cls, threads: int, memory: int, progress: Callable[[str, int, int], None] | None = None
    ) -> Runtime: ...

@final
class Matrix:
    """A view of X or y. Elements are native-endian bool, integers, float32 or float64."""

    @staticmethod
    def dense(array: NDArray[Any]) -> Matrix:
        """A 2-D array, or a 1-D array as one column, with any strides and alignment."""
    @staticmethod
    def columns(
        columns: Sequence[Sequence[NDArray[Any]]],
        encodings: Mapping[int, tuple[int, Sequence[NDArray[np.int32]]]] | None = None,
    ) -> Matrix:
        """One list of 1-D chunks for each column. Dtypes and chunk boundaries may differ.

        ``encodings[j] = (level_count, tables)`` makes column j categorical: its chunks hold integer codes,
        and it stands for ``level_count`` one-hot columns at its position. ``tables`` has one contiguous array
        for each chunk. A row has the level ``table[code]``, or only zeros if that is -1. The code -1 selects
        the last entry of the table, and any other code outside it raises ``ValueError``. ``shape``,
        epsilons, coefficients and ``NonFinite`` refer to the expanded columns.
        """
    @staticmethod
    def sparse(
        data: NDArray[Any], indices: NDArray[Any], indptr: NDArray[Any], shape: tuple[int, int], by_rows: bool
    ) -> Matrix:
        """CSR or CSC with contiguous int32 or int64 indices, unsorted or repeated ones too.

        The structure is checked when the matrix is used.
        """
    @property
    def shape(self) -> tuple[int, int]: ...
    def set_epsilons(self, epsilons: _Floats) -> None:
        """Declares, once, each column's original machine epsilon, with 0 for float64 and integers."""
    def predict(self, coef: _Floats, intercept: _Floats, runtime: Runtime) -> _Floats:
        """``X @ coef.T + intercept`` as (n, T), for C-ordered ``coef`` (T, p). Raises ``NonFinite``."""
    def copy_columns(self, columns: NDArray[np.uint32], runtime: Runtime) -> _Floats:
        """The ascending ``columns`` as a dense array. Raises ``NonFinite`` for a value in any column."""

@final
class Moments:
    """Total weight, means and centered cross-products of ``[X y]``, which has q = p + T columns.

    The means are ``origin + offset``, (q,) each. ``cross`` is (q, q), symmetric, and not divided by the
    weight. A weight of 0 is allowed, and merges as nothing.
    """

    def __new__(
        cls,
        n_rows: int,
        n_targets: int,
        weight: float,
        origin: _Floats,
        offset: _Floats,
        cross: _Floats,
        runtime: Runtime,
        *,
        epsilons: Sequence[float] = (),
        min_eigenvalue: float = 0.0,
        factor: _Floats | None = None,
        null_space: tuple[Sequence[int], _Floats, float] | None = None,
    ) -> Moments:
        """Without ``min_eigenvalue`` or ``factor``, the conditioning of ``cross`` is checked."""
    @staticmethod
    def accumulate(
        x: Matrix,
        y: Matrix,
        weights: _Floats | None,
        totals: Sequence[Moments | None],
        partition: Splits | None,
        runtime: Runtime,
    ) -> list[Moments]:
        """Adds the rows of each test set of ``partition``, or else all rows, to the matching total."""
    @staticmethod
    def merge(parts: Sequence[Moments], runtime: Runtime) -> Moments: ...
    def reindex(self, sources: _Ints, runtime: Runtime) -> Moments:
        """Feature j of the result is feature ``sources[j]``, or all zeros if that is -1. Targets are kept."""
    def scale(self, factor: float, runtime: Runtime) -> Moments:
        """The moments with each row's weight multiplied by ``factor``."""
    @property
    def null_space(self) -> tuple[_Ints, _Floats, float] | None:
        """The k exactly dependent columns, their null vectors (k, q), and the others' ``min_eigenvalue``."""
    @property
    def epsilons(self) -> _Floats:
        """The relative rounding error of each feature's input values, (p,); empty for float64."""
    @property
    def min_eigenvalue(self) -> float:
        """An estimate of the least eigenvalue of the correlation matrix if it is well conditioned, else 0."""
    @property
    def is_deferred(self) -> bool:
        """Whether ``accumulate`` kept a few rows in place of a factor. ``merge`` replaces them."""
    @property
    def factor_row_count(self) -> int: ...
    @property
    def factor(self) -> _Floats:
        """R with ``R'R = cross``, (r, q), for ill-conditioned rows; otherwise r is 0."""
    @property
    def n_rows(self) -> int: ...
    @property
    def n_features(self) -> int: ...
    @property
    def n_targets(self) -> int: ...
    @property
    def weight(self) -> float: ...
    @property
    def origin(self) -> _Floats: ...
    @property
    def offset(self) -> _Floats: ...
    @property
    def cross(self) -> _Floats: ...

@final
class Splits:
    """Training and test rows, stored compactly."""

    def __new__(cls, n_rows: int) -> Splits: ...
    @staticmethod
    def contiguous(n_rows: int, folds: int) -> Splits:
        """The folds of an unshuffled ``KFold``."""
    @staticmethod
    def from_boundaries(boundaries: Sequence[int]) -> Splits:
        """Split k tests on the rows ``boundaries[k]:boundaries[k + 1]``; the boundaries run from 0 to n."""
    @staticmethod
    def from_labels(labels: NDArray[np.uint32], folds: int) -> Splits:
        """Split k tests on the rows labelled k and trains on the others."""
    def push(self, train: _Ints, test: _Ints) -> None:
        """Adds any pair of contiguous arrays of indices in ``0..n_rows``; repeats count as often as given."""
    def __len__(self) -> int: ...

@final
class PenaltySpec:
    """``l1 = l1_ratio * factors`` and ``l2 = (1 - l1_ratio) * factors``, scaled for each training set.

    ``standardize`` multiplies them by each non-constant column's standard deviation and variance, and
    ``summed_loss`` divides them by the total weight. ``lower`` and ``upper`` are the bounds, where [0, 0]
    excludes a column. ``is_multi_task`` puts the L1 term on the 2-norm of each feature's coefficients for all
    targets, and allows no other bounds. Columns with equal ``group_labels`` share the L1 term
    ``sqrt(size) * norm(l1 * w)``; they must have equal factors and no other bounds.
    """

    def __new__(
        cls,
        factors: _Floats,
        l1_ratio: float,
        lower: _Floats | None,
        upper: _Floats | None,
        standardize: bool,
        summed_loss: bool,
        is_multi_task: bool,
        group_labels: NDArray[np.uint32] | None,
    ) -> PenaltySpec: ...
    def evaluate(self, weight: float, standard_deviations: _Floats) -> tuple[_Floats, _Floats]:
        """``(l1, l2)`` for one training set."""

@final
class Fit:
    """Solutions on all rows, and held-out errors if the problem has splits."""

    def dense(self) -> _Floats:
        """The coefficients, (T, A, p)."""
    def sparse(self) -> tuple[_Floats, _Ints, _Ints]:
        """The coefficients as CSR ``(data, indices, indptr)`` of shape (T * A, p), sorted, without zeros."""
    @property
    def shifts(self) -> _Floats:
        """The products of the coefficients with ``x_mean``, (T, A)."""
    @property
    def x_mean(self) -> _Floats:
        """Weighted means (p,) of the training rows; zeros without an intercept."""
    @property
    def y_mean(self) -> _Floats:
        """Likewise, (T,)."""
    @property
    def gaps(self) -> _Floats:
        """Duality gaps (T, A). A multi-task fit repeats its gap and iteration count for each target."""
    @property
    def iteration_counts(self) -> _Ints:
        """The solver's iterations (T, A); 0 where the starting point was optimal."""
    @property
    def losses(self) -> _Floats:
        """Weighted mean squared training residuals (T, A)."""
    @property
    def worst(self) -> tuple[int, float]:
        """The worst status of any solution, those of the splits included, and its gap."""
    @property
    def method(self) -> str:
        """The method used, such as "cholesky", "qr", "kernel", "cg", "moments" or "working_set"."""
    @property
    def test_errors(self) -> _Floats:
        """Weighted mean squared errors on each split's test rows, (K, T, A)."""
    @property
    def test_variances(self) -> _Floats:
        """Weighted variances of y on each split's test rows, (K, T)."""
    @property
    def folds(self) -> list[Fit]:
        """Each split's own solutions, if ``keep_folds`` was set."""

@final
class SingularValues:
    """The singular values of the centered X with rows scaled by ``sqrt(s)``, before they are computed."""

    @property
    def rank(self) -> int: ...
    @property
    def matrix_order(self) -> int:
        """The order of the square float64 matrix that this object holds."""
    def compute(self, runtime: Runtime) -> _Floats:
        """All min(n, p) values, descending."""

@final
class LeaveOneOut:
    """Exact leave-one-out residuals e of ridge, summarized by the row scores ``s_i e_i^2``."""

    @property
    def fit(self) -> Fit:
        """The solutions on all rows, if ``keep_solutions`` was set. Its ``test_errors``, (1, T, A), are the
        means of the scores over all n rows."""
    @property
    def standard_errors(self) -> _Floats:
        """Those of the means, (T + 1, A); the last row is for their mean over targets."""
    @property
    def residuals(self) -> _Floats | None:
        """e as (n, T, A), if ``keep_residuals`` was set."""

@final
class Problem:
    """Data after its first pass, ready for any number of fits."""

    @staticmethod
    def from_rows(
        x: Matrix,
        y: Matrix,
        weights: _Floats | None,
        runtime: Runtime,
        *,
        intercept: bool,
        splits: Splits | None = None,
        ridge: bool = False,
        decomposes: bool = False,
        alpha_count: int = 1,
        alpha_min_ratio: float = 0.0,
        multi_task: bool = False,
    ) -> Problem:
        """The arguments from ``ridge`` on say what will be asked; they affect only the choice of method.

        ``weights`` is contiguous. Weights that are negative, not finite, or all zero (in all rows, or on
        either side of a split) raise ``ValueError``.
        """
    @staticmethod
    def from_moments(
        parts: Sequence[Moments], runtime: Runtime, *, intercept: bool, splits: Splits | None = None
    ) -> Problem:
        """All rows are the merge of ``parts``, to which the indices of ``splits`` refer."""
    @property
    def n_rows(self) -> int: ...
    @property
    def weight(self) -> float: ...
    @property
    def min_test_row_count(self) -> int | None:
        """The number of rows in the smallest test set, if there are splits."""
    @property
    def x_sd(self) -> _Floats:
        """Weighted standard deviations (p,) of all rows, about their means even without an intercept."""
    @property
    def y_sd(self) -> _Floats:
        """Likewise, (T,)."""
    @property
    def null_losses(self) -> _Floats:
        """The weighted mean squared residuals (T,) of the model without features."""
    def fit(
        self,
        penalty: PenaltySpec,
        alphas: _Floats,
        *,
        tol: float,
        max_iter: int,
        alpha_per_target: bool = False,
        start: _Floats | None = None,
        validate: bool = False,
        keep_folds: bool = False,
        keep_solutions: bool = True,
        relax: Sequence[float] | None = None,
    ) -> Fit:
        """The solutions at descending ``alphas``: from a linear system for ridge, otherwise along a path.

        Without bounds, alpha 0 of ridge gives the least-squares solution of minimum norm in the penalty's
        metric. With ``alpha_per_target``, target t is solved at ``alphas[t]`` alone, and A is 1. ``start`` is
        a C-ordered (T, p) warm start. ``validate`` also fits and scores every split; without ``keep_folds``
        and ``keep_solutions``, the result has only their errors. With R values of ``relax``, each target has
        R * A solutions: for each value, its blend of the path with least squares on each support.
        """
    @property
    def fit_intercept(self) -> bool: ...
    def compute_gram(self, columns: NDArray[np.uint32]) -> _Floats:
        """The Gram matrix of ascending ``columns``, with weights of sum 1; centered with an intercept."""
    def compute_alpha_max(self, penalty: PenaltySpec) -> float:
        """The least alpha at which the null model is optimal for every target; 0 if it always is."""
    def leave_one_out(
        self,
        penalty: PenaltySpec,
        alphas: _Floats,
        *,
        keep_residuals: bool = False,
        keep_solutions: bool = True,
    ) -> LeaveOneOut: ...
    def spectrum(self, penalty: PenaltySpec, excluded: NDArray[np.bool_]) -> tuple[_Floats, int]:
        """Positive ``d``, descending, and ``free``, such that the trace of ridge's hat matrix at alpha
        ``a`` is ``free + sum(d / (d + a))``, not counting the intercept."""
    def estimate_eigenvalue_range(self, penalty: PenaltySpec, alpha_count: int) -> tuple[float, float] | None:
        """The ends of that spectrum, or estimates if it costs more than ridge with this ``alpha_count``."""
    def least_squares(self) -> tuple[Fit, SingularValues | None]:
        """Minimum-norm least squares, and the singular values of X if it was decomposed."""

@final
class Family:
    """The loss of a GLM, half its unit deviance, with L linear predictors: K for multinomial, else 1.

    Picklable. The target of a classifier is the index of its class, from 0.
    """

    @staticmethod
    def binomial() -> Family: ...
    @staticmethod
    def multinomial(class_count: int) -> Family: ...
    @staticmethod
    def tweedie(power: float, log_link: bool) -> Family:
        """Power 1 is Poisson and 2 is Gamma. The link is the logarithm or the identity."""
    @property
    def predictor_count(self) -> int: ...

@final
class GlmRequest:
    """What one pass over the rows must compute. Picklable."""

    def evaluate(
        self,
        x: Matrix,
        y: Matrix,
        weights: _Floats | None,
        offset: _Floats | None,
        runtime: Runtime,
        *,
        splits: Splits | None = None,
    ) -> GlmEvaluation:
        """The sums over one partition. The arguments are those of ``GlmProblem.from_rows``.

        ``splits`` has the problem's ``split_count`` splits of this partition's rows. Either side of a split
        may be empty, and all weights may be 0. Raises ``NonFinite``, or ``ValueError`` for an invalid value.
        """

@final
class GlmEvaluation:
    """The sums that a ``GlmRequest`` asks for, over some rows. Picklable; its size does not depend on n."""

    @staticmethod
    def merge(parts: Sequence[GlmEvaluation]) -> GlmEvaluation:
        """The evaluation of the union of the parts' rows. They must answer the same request."""

@final
class GlmFit:
    """Solutions on all rows, and held-out deviances if the fit was cross-validated.

    Deviances are weighted means of the unit deviance. For a classifier that is twice the log loss.
    """

    def dense(self) -> _Floats:
        """The coefficients, (L, A, p)."""
    def sparse(self) -> tuple[_Floats, _Ints, _Ints]:
        """The coefficients as CSR ``(data, indices, indptr)`` of shape (L * A, p), sorted, without zeros."""
    @property
    def intercepts(self) -> _Floats:
        """(L, A); zeros without an intercept. Multinomial intercepts sum to 0."""
    @property
    def deviances(self) -> _Floats:
        """On the training rows, (A,)."""
    @property
    def null_deviance(self) -> float:
        """That of the model with only the offset and, if it is fitted, the intercept."""
    @property
    def iteration_counts(self) -> _Ints:
        """Newton steps (A,); 0 where the starting point was optimal."""
    @property
    def worst(self) -> tuple[int, float]:
        """The worst status of any solution, those of the splits included, and its KKT violation.

        The violation is on unit-variance columns, relative to the gradient at the null model. ``CERTIFIED``
        means that it is at most ``tol``.
        """
    @property
    def separation(self) -> tuple[list[int], list[int]] | None:
        """``None`` if every optimum is finite, those of the splits included. Otherwise the columns whose
        coefficients diverge and the classes that have no training rows; both are empty if a split has only
        zero counts."""
    @property
    def test_deviances(self) -> _Floats:
        """On each split's test rows, (K, A)."""
    @property
    def folds(self) -> list[GlmFit]:
        """Each split's own solutions, if ``keep_folds`` was set."""

@final
class GlmProblem:
    """A GLM's data after its first pass. The objective is that of this module, with the family's loss of
    ``X w + intercept + offset`` in place of ``r^2 / 2``. A multinomial penalty applies to each of the K rows.

    Targets outside the family's domain, a non-finite offset, and a constant target with no finite fit (one
    class, or only zero counts) raise ``ValueError``. In a split, the last is reported as ``separation``.
    """

    @staticmethod
    def from_rows(
        family: Family,
        x: Matrix,
        y: Matrix,
        weights: _Floats | None,
        offset: _Floats | None,
        runtime: Runtime,
        *,
        intercept: bool,
        splits: Splits | None = None,
    ) -> GlmProblem:
        """``y`` is one dense column of any dtype. ``weights`` (n,) and ``offset`` are C-contiguous; the
        offset has n * L values, as (n,) or (n, L)."""
    @staticmethod
    def from_evaluator(
        family: Family,
        evaluate: Callable[[GlmRequest], GlmEvaluation],
        runtime: Runtime,
        *,
        intercept: bool,
        split_count: int = 0,
    ) -> GlmProblem:
        """The same iteration on rows that are held elsewhere, as in a stream or on a cluster.

        ``evaluate`` makes one pass: it merges ``request.evaluate(...)`` of every partition. It is called on
        the caller's thread, here and in each method, and an exception that it raises propagates.
        """
    @property
    def n_rows(self) -> int: ...
    @property
    def weight(self) -> float: ...
    @property
    def min_test_row_count(self) -> int | None:
        """The number of rows in the smallest test set, if there are splits."""
    @property
    def null_curvature(self) -> float:
        """The weighted mean second derivative of the loss in one predictor, at the null model."""
    @property
    def x_mean(self) -> _Floats:
        """Weighted means (p,) of all rows, even without an intercept."""
    @property
    def x_sd(self) -> _Floats:
        """Weighted standard deviations (p,) of all rows."""
    def compute_alpha_max(self, penalty: PenaltySpec) -> float:
        """The least alpha at which the null model is optimal; 0 if it always is."""
    def path(
        self,
        penalty: PenaltySpec,
        alphas: _Floats,
        *,
        tol: float,
        max_iter: int,
        start: tuple[_Floats, _Floats] | None = None,
        validate: bool = False,
        keep_folds: bool = False,
    ) -> GlmFit:
        """Proximal Newton at descending ``alphas``, with at most ``max_iter`` >= 0 steps for each.

        ``start`` is a warm start: C-ordered coefficients (L, p) and intercepts (L,). ``validate`` also fits
        and scores every split.
        """
