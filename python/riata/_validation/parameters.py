"""Parameter constraints. `CONSTRAINTS` has the default for each name, which a caller may override."""

from collections.abc import Callable, Collection, Iterable, Mapping
from math import inf
from typing import Any, NamedTuple

import numpy as np
from sklearn import get_config

from riata._validation.schema import DataSchema

# A longer grid is rejected as a mistake: building it could exhaust the memory.
MAX_ALPHA_COUNT = 1_000_000

# Concrete types, because a check against the `numbers` classes is several times slower.
INTEGER_TYPES = (int, np.integer)
REAL_TYPES = (float, int, np.floating, np.integer)


class InvalidParameterError(ValueError, TypeError):
    """A parameter has the wrong type or value. Callers of scikit-learn catch either base class."""


class Constraint(NamedTuple):
    """A predicate on a value, and the description that follows "must be" in the error message."""

    accepts: Callable[[Any], Any]
    description: str

    def __or__(self, other: Constraint) -> Constraint:
        first, second = self.accepts, other.accepts
        return Constraint(
            lambda value: first(value) or second(value), f"{self.description} or {other.description}"
        )


def one_of(*options: str) -> Constraint:
    """Accepts these strings."""
    return Constraint(
        lambda value: isinstance(value, str) and value in options, " or ".join(map(repr, options))
    )


def integer_at_least(minimum: int) -> Constraint:
    """Accepts integers that are >= ``minimum``."""
    return Constraint(
        lambda value: isinstance(value, INTEGER_TYPES) and value >= minimum, f"an integer >= {minimum}"
    )


def list_of(constraint: Constraint, *, allow_2d: bool = False) -> Constraint:
    """Accepts a non-empty list or vector whose minimum and maximum satisfy ``constraint``.

    ``allow_2d`` also accepts a matrix of one row or one column.
    """

    def accepts(value: Any) -> bool:
        try:
            array = np.asarray(value)
        except ValueError:
            return False
        if allow_2d and array.ndim == 2 and 1 in array.shape:
            array = array.ravel()
        if array.ndim > 1 or array.size == 0 or array.dtype.kind not in "iuf":
            return False
        return bool(constraint.accepts(array.min()) and constraint.accepts(array.max()))

    return Constraint(accepts, f"a non-empty list, each entry {constraint.description}")


def _is_splitter(value: Any) -> bool:
    return not isinstance(value, str) and (hasattr(value, "split") or isinstance(value, Iterable))


def _is_column_list(value: Any) -> bool:
    if (
        isinstance(value, str | Mapping)
        or not isinstance(value, Collection)
        or getattr(value, "ndim", 1) != 1
    ):
        return False
    return all(isinstance(entry, (str, np.bool_, *INTEGER_TYPES)) for entry in value)


NONE = Constraint(lambda value: value is None, "None")
BOOLEAN = Constraint(lambda value: value is True or value is False or isinstance(value, np.bool_), "a bool")
NON_NEGATIVE = Constraint(
    lambda value: isinstance(value, REAL_TYPES) and 0 <= value < inf, "a finite number >= 0"
)
FRACTION = Constraint(lambda value: isinstance(value, REAL_TYPES) and 0 <= value <= 1, "a number from 0 to 1")
LIST = Constraint(lambda value: np.asarray(value, dtype=object).ndim == 1 and len(value), "a non-empty list")
SQUARE_MATRIX = Constraint(
    lambda value: np.ndim(value) == 2 and len(set(np.shape(value))) == 1, "a square matrix"
)
SEED = Constraint(
    lambda value: (
        isinstance(value, np.random.RandomState) or (isinstance(value, INTEGER_TYPES) and 0 <= value < 2**32)
    ),
    "a 32-bit seed or a RandomState",
)

CONSTRAINTS: dict[str, Constraint] = {
    "alpha": NON_NEGATIVE,
    "alpha_per_target": BOOLEAN,
    "alphas": integer_at_least(1) | LIST,
    "categorical_features": Constraint(
        lambda value: (
            value in ("from_dtype", "non_numeric")
            if isinstance(value, str)
            else value is None or isinstance(value, DataSchema) or _is_column_list(value)
        ),
        "'from_dtype', 'non_numeric', a list of column names or indices, a boolean mask or None",
    ),
    "check_input": BOOLEAN,
    "copy_X": BOOLEAN,
    "cv": NONE
    | integer_at_least(2)
    | Constraint(_is_splitter, "a splitter or an iterable of (train, test) pairs"),
    "eps": Constraint(lambda value: isinstance(value, REAL_TYPES) and 0 < value < inf, "a finite number > 0"),
    "fit_intercept": BOOLEAN,
    "gcv_mode": NONE | one_of("auto", "svd", "eigen"),
    "handle_unknown": one_of("error", "ignore"),
    "l1_ratio": FRACTION,
    "max_iter": integer_at_least(1),
    "n_jobs": NONE
    | Constraint(lambda value: isinstance(value, INTEGER_TYPES) and value != 0, "a non-zero integer"),
    "positive": BOOLEAN,
    "precompute": BOOLEAN | one_of("auto") | SQUARE_MATRIX,
    "random_state": NONE | SEED,
    "relax": FRACTION,
    "return_intercept": BOOLEAN,
    "return_n_iter": BOOLEAN,
    "rule": one_of("min", "1se"),
    "selection": one_of("cyclic", "random"),
    "solver": one_of("auto", "svd", "cholesky", "lsqr", "sparse_cg", "sag", "saga", "lbfgs"),
    "standardize": BOOLEAN,
    "store_cv_results": BOOLEAN,
    "tol": NON_NEGATIVE,
    "verbose": BOOLEAN | integer_at_least(0),
    "warm_start": BOOLEAN,
}


def check_params(
    caller_name: str, values: Mapping[str, Any], constraints: Mapping[str, Constraint] = CONSTRAINTS
) -> None:
    """Raises for the first of ``values`` that violates its constraint. Other names are ignored."""
    for name, value in values.items():
        if name in constraints and not constraints[name].accepts(value):
            if get_config()["skip_parameter_validation"]:
                return
            raise InvalidParameterError(
                f"The {name!r} parameter of {caller_name} must be {constraints[name].description}. "
                f"Got {value!r} instead."
            )


def count_alphas(alphas: Any) -> int:
    """The length of the grid that ``alphas``, a count or a list, specifies."""
    return int(alphas) if isinstance(alphas, INTEGER_TYPES) else len(alphas)


def check_alphas(alphas: Any, *, allow_zero: bool = True) -> None:
    """Raises if the grid is too long, or has an entry that is not a finite, non-negative number."""
    if (count := count_alphas(alphas)) > MAX_ALPHA_COUNT:
        raise InvalidParameterError(
            f"alphas specifies {count:,} fits, and the limit is {MAX_ALPHA_COUNT:,}. 100 is typical."
        )
    for index, alpha in enumerate(() if isinstance(alphas, INTEGER_TYPES) else alphas):
        if not isinstance(alpha, REAL_TYPES):
            type_name = type(alpha).__name__
            raise InvalidParameterError(f"alphas[{index}] must be an instance of float, not {type_name}.")
        if not 0 <= alpha < inf or (alpha == 0 and not allow_zero):
            operator = ">=" if allow_zero else ">"
            raise InvalidParameterError(f"alphas[{index}] == {alpha}, must be {operator} 0.0 and finite.")
