"""`fit_path` for the GLM families, and for squared loss with an offset."""

from collections.abc import Mapping
from typing import Any

from riata._estimators.glm import POWER
from riata._moments.moments import Moments
from riata._solver.family import BINOMIAL, GAMMA, GAUSSIAN, MULTINOMIAL, POISSON, Family, make_tweedie_family
from riata._solver.glm_partitions import GlmPartitions
from riata._solver.glm_rows import read_glm_rows
from riata._solver.glm_solver import GlmData, GlmSolver, run_glm_solver
from riata._solver.partition_sources import DaskSource
from riata._solver.path import Path
from riata._solver.penalty import Penalty
from riata._validation.dask_graph import is_dask
from riata._validation.parameters import (
    CONSTRAINTS,
    NONE,
    InvalidParameterError,
    check_alphas,
    check_params,
    one_of,
)

FAMILY_BY_NAME = {family.name: family for family in (GAUSSIAN, BINOMIAL, MULTINOMIAL, POISSON, GAMMA)}

PATH_CONSTRAINTS = CONSTRAINTS | {"family": one_of(*FAMILY_BY_NAME, "tweedie"), "power": NONE | POWER}

PATH_DOCS = {
    "family": '{"gaussian", "binomial", "multinomial", "poisson", "gamma", "tweedie"}\n'
    "Distribution of y. The loss is always a weighted mean, so alpha is `LogisticRegression`'s divided by\n"
    "    the total weight.",
    "power": 'float or None\nVariance power of ``family="tweedie"``, as in `TweedieRegressor`.',
    "offset": "float, array-like of shape (n,) or None\n"
    'A known term of the linear predictor, with a column for each class if ``family="multinomial"``.',
}


def is_glm_path(options: Mapping[str, Any]) -> bool:
    """Whether the arguments of `fit_path` need the GLM solver."""
    is_gaussian = isinstance(options["family"], str) and options["family"] == "gaussian"
    return not (is_gaussian and options["power"] is None and options["offset"] is None)


def fit_glm_path(options: Mapping[str, Any]) -> Path:
    """The path that the arguments of `fit_path` specify."""
    check_params("fit_path", options, PATH_CONSTRAINTS)
    check_alphas(options["alphas"])
    family, l1_ratio = _make_family(options["family"], options["power"]), options["l1_ratio"]
    X, y, sample_weight, offset = (options[name] for name in ("X", "y", "sample_weight", "offset"))
    if isinstance(X, Moments):
        raise TypeError("With a GLM family or an offset, fit_path requires X and y; got Moments.")

    def solve(solver: GlmSolver) -> Path:
        grid = solver.make_grid(l1_ratio, options["alphas"], options["eps"])
        return solver.make_path(solver.solve(l1_ratio, grid), l1_ratio, grid)

    def fit_data(data: GlmData) -> Path:
        penalty = Penalty(data.schema.columns, options, has_summed_loss=False, is_multi_task=False)
        return run_glm_solver(solve, data, penalty, options, options["n_jobs"])[1]

    if is_dask(X):
        source = DaskSource(X, y, sample_weight, offset)
        return source.run_passes(lambda source: fit_data(GlmPartitions(source, family, options)))
    return fit_data(read_glm_rows(X, y, sample_weight, offset, family, options))


def _make_family(name: str, power: float | None) -> Family:
    if name == "tweedie":
        if power is None:
            raise InvalidParameterError("family='tweedie' requires power, such as power=1.5.")
        return make_tweedie_family(power)
    if power is not None:
        raise InvalidParameterError(f"power applies only to family='tweedie'; got family={name!r}.")
    return FAMILY_BY_NAME[name]
