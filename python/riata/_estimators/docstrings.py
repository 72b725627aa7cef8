"""The descriptions of the parameters and attributes that estimators share, and a decorator that adds them."""

import inspect
import re
from collections.abc import Callable
from typing import Any

NOTATION = """\
Shapes refer to n samples, p features, T targets, K classes, A alphas and F splits. Where p counts
coefficients, a categorical feature counts once for each level."""

PARAMETERS = """
X : array-like, sparse matrix, data frame or Dask collection of shape (n, p)
    Training data. It is never modified.
y : array-like of shape (n,) or (n, T)
    Target values.
Xy : array-like or None
    Ignored; accepted for compatibility with scikit-learn.
alpha : float
    Regularization strength; glmnet's lambda. 0 gives ordinary least squares.
alpha_per_target : bool
    Whether to select a separate alpha for each target. ``alpha_`` and the attributes that describe it
    then have an entry for each target, and with ``cv`` set, a scorer is called for each.
alphas : int or array-like
    Regularization strengths (glmnet's lambda), or their number, up to 1,000,000. A number gives a
    geometric grid from the smallest alpha at which all penalized coefficients are zero down to ``eps``
    times that. At ``l1_ratio=0``, the grid runs from near the null model to near the unpenalized fit.
categorical_features : {"from_dtype", "non_numeric"}, list of names or indices, mask or None
    The columns that get one coefficient for each level, as if one-hot encoded. A null is a level.
    "from_dtype" selects pandas ``category``, polars ``Categorical`` and ``Enum``, and Arrow dictionary
    columns, whatever the type of their labels. "non_numeric" also selects string columns. A list or a
    mask selects exactly those columns, of any dtype, also in a dense array or a list of rows. None
    selects none, so a ``category`` column of numbers is read as numbers.
check_input : bool
    Ignored; accepted for compatibility with scikit-learn.
coef_init : array-like of shape (p,) or (T, p), or None
    Initial coefficients. They are not modified.
copy_X : bool
    Ignored; accepted for compatibility with scikit-learn. X is never modified.
cv : int, splitter, iterable of (train, test) or None
    Cross-validation strategy. An integer is the number of contiguous folds, and None is 5. Listed
    splits may overlap or repeat.
eps : float
    Ratio of the smallest to the largest alpha if ``alphas`` is an integer; glmnet's lambda.min.ratio.
feature_groups : array-like of shape (p,), dict by name, "categorical" or None
    A label for each column or each coefficient. Columns with equal labels enter or leave the model
    together, under the L1 term ``sqrt(size) * ||w_g||_2``. Labels are numbers or strings, and need not be
    adjacent. A column is ungrouped if its label is None or NaN, or if a dict omits it. "categorical"
    groups the levels of each categorical column.
fit_intercept : bool
    Whether to fit an intercept. It is never penalized.
gcv_mode : {"auto", "svd", "eigen"} or None
    Ignored; accepted for compatibility with scikit-learn.
handle_unknown : {"error", "ignore"}
    Whether a level that the fit has not seen raises in ``predict``, or adds 0 to the prediction.
l1_ratio : float
    Elastic-net mixing parameter, from 0 (ridge) to 1 (lasso); glmnet's alpha.
lower_bounds : float, array-like of shape (p,), dict by name or None
    Lower bound on each coefficient, in the units of X; glmnet's lower.limits. It may be above 0.
max_iter : int
    Maximum number of solver iterations for each alpha. If it is at least 100 and is reached, a
    slower QR-based method completes the fit where possible.
n_alphas : int
    Deprecated, as in scikit-learn; pass an integer as ``alphas``.
n_jobs : int or None
    Maximum number of threads. It can only lower the limit of `riata.config`, by default all cores.
    None and -1 mean that limit.
params : dict
    ``tol``, ``max_iter`` and ``sample_weight``, and ``X_offset`` and ``X_scale`` to center a sparse
    X. ``random_state``, ``selection``, ``do_screening`` and ``early_stopping`` are ignored.
penalty_factor : float, array-like of shape (p,), dict by name or None
    Multiplier of each feature's penalty. 0 leaves a feature unpenalized, and infinity excludes it.
    Unlike glmnet's penalty.factor, it is not rescaled to sum to p.
positive : bool
    Whether to add a lower bound of 0 on every coefficient.
precompute : bool or array-like
    Ignored; accepted for compatibility with scikit-learn.
random_state : int, RandomState or None
    Ignored; accepted for compatibility with scikit-learn.
relax : float
    Weight of the penalized fit w in the blend ``relax * w + (1 - relax) * w_ls``; glmnet's gamma. ``w_ls``
    is least squares on the non-zero coefficients of w, within the bounds, and has minimum norm if those
    columns are dependent. ``n_iter_`` and ``dual_gap_`` describe w.
return_intercept : bool
    Whether to fit an intercept and return it.
return_n_iter : bool
    Whether to return the number of iterations.
rule : {"min", "1se"}
    "min" selects the alpha with the lowest cross-validation error (glmnet's lambda.min), and "1se"
    the largest alpha whose error is within one standard error of that minimum (lambda.1se). Ties
    select the largest alpha, unless the class states otherwise.
sample_weight : float, array-like of shape (n,) or None
    Non-negative sample weights.
scoring : str, callable or None
    Score to maximize. None is the negative mean squared error. That, "r2" and
    "neg_root_mean_squared_error" are computed from sums of squares. Any other scorer is called on the
    predictions at each alpha, which is slower and requires X in memory.
selection : {"cyclic", "random"}
    Ignored; accepted for compatibility with scikit-learn.
solver : str
    Ignored; accepted for compatibility with scikit-learn. The solver is selected automatically.
standardize : bool
    Whether to penalize the coefficients as if each feature were scaled to unit variance, as glmnet
    does by default. In cross-validation, each training fold has its own scales. Without an intercept,
    features are scaled but not centered. The coefficients are returned in the units of X.
store_cv_results : bool
    Whether to store ``cv_results_``. Requires leave-one-out (``cv=None``).
store_path : bool or None
    Whether ``path_`` has the solutions at every alpha, or only ``alphas`` and the held-out errors. None
    stores them for up to 100 targets; with more, they take far more time and memory than the fit.
tol : float
    Convergence tolerance: the final duality gap is at most ``2 * tol`` times the objective. Most
    fits reach the optimum to rounding error regardless of ``tol``.
upper_bounds : float, array-like of shape (p,), dict by name or None
    Upper bound on each coefficient, in the units of X; glmnet's upper.limits. It may be below 0.
verbose : bool or int
    Ignored; accepted for compatibility with scikit-learn. `riata.config` controls progress bars.
warm_start : bool
    Whether to initialize the solver with the ``coef_`` of the previous fit. It affects the run time,
    not the optimum.
"""

ATTRIBUTES = """
coef_ : ndarray of shape (p,) or (T, p)
    Coefficients, in the units of X.
intercept_ : float or ndarray of shape (T,)
    Intercept; 0.0 if ``fit_intercept=False``.
n_features_in_ : int
    Number of features seen in ``fit``.
feature_names_in_ : ndarray of shape (p,)
    Names of the features seen in ``fit``. Defined only if all are strings.
categories_ : dict
    The sorted levels of each categorical feature, by name, or by index if X has no feature names.
coef_names_ : ndarray of str
    The name of each coefficient: that of a numeric feature, or "city=Paris" for a level.
alpha_ : float
    Regularization strength selected by ``rule``.
alpha_min_ : float
    The alpha with the lowest cross-validation error; glmnet's lambda.min.
alpha_1se_ : float
    The largest alpha whose error is within one standard error of that minimum; glmnet's lambda.1se.
    The standard error is ``std(errors, ddof=1) / sqrt(F)`` over the splits, so one split gives NaN.
alpha_at_edge_ : "smallest", "largest" or None
    Set if ``alpha_min_`` is at that end of the grid, in which case a better alpha may lie outside
    the grid.
alphas_ : ndarray of shape (A,) or (L, A)
    Grid of alphas, or the automatic grid for each of L values of ``l1_ratio``. With
    ``alphas="auto"``, the shorter grids and their held-out errors end with NaN.
best_score_ : float
    Cross-validation score at ``alpha_``.
cv_results_ : ndarray of shape (n, A) or (n, T, A)
    Weighted squared leave-one-out error of each sample, or its leave-one-out prediction if
    ``scoring`` is set. Defined only if ``store_cv_results=True``.
dual_gap_ : float or ndarray of shape (T,)
    Duality gap: an upper bound on the difference between the objective and its minimum.
eps_ : float
    ``tol`` times the sum of squares of the centered targets, as in scikit-learn.
l1_ratio_ : float
    The ``l1_ratio`` with the lowest cross-validation error.
mse_path_ : ndarray of shape (L, R, A, F), without the axes of length 1
    Mean squared error on each test set, for L ratios and R values of ``relax``, whatever ``scoring`` is.
moments_ : Moments
    The moments of all rows so far. Defined only after ``fit_batches``, ``fit_moments`` or ``partial_fit``.
n_iter_ : int, or one per target
    Number of solver iterations.
path_ : Path
    Regularization path on all samples, with the cross-validation error at each alpha. Like
    ``alpha_min_`` and ``alpha_1se_``, it is that of the selected ``l1_ratio`` and ``relax``, if any.
rank_ : int
    Rank of the centered, weighted X. Not defined if ``positive=True``, or if X is too large to
    decompose or is sparse and solved iteratively.
relax_ : float
    The ``relax`` with the lowest cross-validation error.
scale_ : ndarray of shape (p,)
    With ``standardize=True``, the weighted standard deviations, with the total weight as their divisor,
    and 1 for a constant column. Otherwise ones.
singular_ : ndarray of shape (min(n, p),)
    Singular values of that matrix. Defined only if ``rank_`` is.
solver_ : str
    Name of the method that computed the fit.
sparse_coef_ : sparse matrix of shape (T, p)
    ``coef_`` in CSR format.
"""

# A docstring that lists one of these keys also lists the attributes in its value.
RELATED_ATTRIBUTES = {"alpha_": ("alpha_min_", "alpha_1se_", "alpha_at_edge_"), "rank_": ("singular_",)}

SCHEMA_ATTRIBUTES = ("n_features_in_", "feature_names_in_", "categories_", "coef_names_")


def parse_descriptions(text: str) -> dict[str, str]:
    """The type and the description of each entry of a numpydoc section, by name."""
    return dict(re.findall(r"^(\w+) : (.*(?:\n    .*)+)", text, re.MULTILINE))


DESCRIPTIONS = parse_descriptions(PARAMETERS + ATTRIBUTES)


def add_docstring_sections[Documented: Callable[..., Any]](
    *attributes: str, **overrides: str
) -> Callable[[Documented], Documented]:
    """Adds numpydoc sections for the parameters of a class or function, and for a class's attributes.

    An override is the type of a parameter or an attribute and its description, on a line each.
    """
    descriptions = DESCRIPTIONS | overrides

    def decorate(subject: Documented) -> Documented:
        if subject.__doc__ is None:  # python -OO
            return subject
        summary, heading, returns = inspect.cleandoc(subject.__doc__).partition("\n\nReturns\n")
        lines = [summary, "", NOTATION, "", "Parameters", "----------"]
        for name, parameter in inspect.signature(subject).parameters.items():
            type_name, description = descriptions[name].split("\n", 1)
            default = "" if parameter.default is parameter.empty else f", default={parameter.default!r}"
            prefix = "**" if parameter.kind is parameter.VAR_KEYWORD else ""
            lines += [f"{prefix}{name} : {type_name}{default}", f"    {description.lstrip()}"]
        if attributes:
            listed = [name for key in attributes for name in (key, *RELATED_ATTRIBUTES.get(key, ()))]
            names = ["coef_", "intercept_", *listed, *SCHEMA_ATTRIBUTES]
            lines += ["", "Attributes", "----------"]
            for name in names:
                type_name, description = descriptions[name].split("\n", 1)
                lines += [f"{name} : {type_name}", f"    {description.lstrip()}"]
        subject.__doc__ = "\n".join(lines) + heading + returns
        return subject

    return decorate
