"""The solvers that can run a case, each with the tolerances at which it is tried."""

import os
from dataclasses import dataclass, field, replace

CORE_COUNT = len(os.sched_getaffinity(0))


def make_tolerances(min_digits, max_digits):
    return tuple(float(f"1e-{digits}") for digits in range(min_digits, max_digits + 1))


_GAP_TOLERANCES = make_tolerances(2, 10)  # bounds on a duality gap, a residual or a step
_DECREASE_TOLERANCES = make_tolerances(5, 17)  # bounds on the objective's change in a sweep
_NO_TOLERANCE = (None,)
_MAX_GRAM_COLUMN_COUNT = (
    1_000  # up to here, a solver that forms the Gram matrix of tall data is usually fastest
)
_MAX_DENSE_ENCODING_CELL_COUNT = 20_000_000
_THREAD_OPTIONS = ("n_jobs", "n_threads")


@dataclass(frozen=True)
class Solver:
    library: str
    tolerances: tuple = _NO_TOLERANCE  # from loosest to tightest
    options: dict = field(default_factory=dict)
    interpreter: str | None = None  # the Python that has the library, if not the running one

    @property
    def name(self):
        return " ".join([self.library, *(f"{name}={value}" for name, value in self.options.items())])

    @property
    def worker_name(self):
        return "baseline" if self.library == "riata" and self.interpreter else self.library

    @property
    def algorithm(self):
        """What determines its solutions: everything but the thread count."""
        return self.library, {
            name: value for name, value in self.options.items() if name not in _THREAD_OPTIONS
        }


RIATA = Solver("riata")


def list_competitors(case, shape, thread_count=CORE_COUNT):
    """The likely fastest comes first, since its time sets the timeout for the others."""
    n, p = shape
    sklearn = _list_sklearn(case, n, p, thread_count)
    if case.competitor_library == "sklearn":
        return sklearn
    if case.dataset.is_glm or case.dataset.layout == "table" or case.group_size > 1:
        return sklearn + list(_list_glm_competitors(case, thread_count))
    others = [*_list_intelex(case), *_list_celer(case)]
    glmnet, adelie = list(_list_glmnet(case)), list(_list_adelie(case, thread_count))
    is_sparse = case.dataset.is_sparse
    if case.model != "elastic_net" or (not is_sparse and p <= min(n / 2, _MAX_GRAM_COLUMN_COUNT)):
        ranked = sklearn + others + adelie + glmnet
    elif is_sparse or case.operation == "cv":
        ranked = glmnet + adelie + others + sklearn
    else:
        ranked = adelie + others + glmnet + sklearn
    return ranked


def _list_glm_competitors(case, thread_count):
    """Also for categorical columns and groups. Only adelie has groups, and its multinomial is grouped."""
    is_multinomial, is_ridge = case.dataset.family == "multinomial", case.model == "ridge"
    if case.operation == "fit" and is_ridge and case.dataset.has_classes and not case.dataset.is_sparse:
        yield _make_intelex(_GAP_TOLERANCES)
    if not is_multinomial:
        yield from _list_adelie(case, thread_count)
    if case.group_size == 1:
        yield Solver("glmnet", _DECREASE_TOLERANCES)
        if case.operation != "cv" and not is_multinomial:
            yield Solver("glum", _GAP_TOLERANCES, interpreter=os.environ.get("RIATA_BENCH_GLUM"))


def _make_intelex(tolerances=_NO_TOLERANCE):
    return Solver("intelex", tolerances, interpreter=os.environ.get("RIATA_BENCH_INTELEX"))


def _has_no_bounds_but_positivity(case):
    return case.is_positive or not case.bounds


def has_sklearn_counterpart(case):
    if case.group_size > 1 or not _has_no_bounds_but_positivity(case):
        return False
    return not (case.dataset.is_glm and case.operation == "path")


def _list_sklearn(case, n, p, thread_count):
    """The likely fastest solver is also tried after each conversion of X that could help it."""
    if not has_sklearn_counterpart(case):
        return []

    def list_solvers(is_sparse):
        if case.dataset.is_glm:
            return _list_sklearn_glm(case, n, p)
        return list(_list_sklearn_squared_loss(case, n, p, is_sparse, thread_count))

    def add_conversion(solver, conversion):
        return replace(solver, options=solver.options | {"conversion": conversion})

    is_table = case.dataset.layout == "table"
    solvers = list_solvers(case.dataset.is_sparse or is_table)
    if case.dataset.dtype != "float64":
        solvers.append(add_conversion(solvers[0], "float64"))
    if is_table and n * p <= _MAX_DENSE_ENCODING_CELL_COUNT:
        dense_solver = add_conversion(list_solvers(is_sparse=False)[0], "dense")
        solvers.insert(0 if p <= min(n, 200) else len(solvers), dense_solver)
    return solvers


def _list_sklearn_glm(case, n, p):
    coefficient_count = p * case.dataset.target_count
    if case.model == "ridge":
        names = ["newton-cg", "lbfgs"]
        if coefficient_count <= 2 * _MAX_GRAM_COLUMN_COUNT:
            names.insert(0 if coefficient_count <= min(n, 300) else 2, "newton-cholesky")
    elif coefficient_count > min(n, _MAX_GRAM_COLUMN_COUNT):
        names = ["newton-cd"]
    else:
        names = ["newton-cd-gram", "newton-cd"]
    return [Solver("sklearn", _GAP_TOLERANCES, {"solver": name}) for name in names]


def _list_sklearn_squared_loss(case, n, p, is_sparse, thread_count):
    is_cv = case.operation == "cv"
    if case.model == "elastic_net":
        parallel = [{"n_jobs": thread_count}] if is_cv and thread_count > 1 else []
        if n > p and not (is_sparse or case.multi_task or case.operation == "predict_row"):
            for threads in [*parallel, {}]:
                yield Solver("sklearn", _GAP_TOLERANCES, {"precompute": True} | threads)
        without_gram = {"precompute": False} if is_cv and not case.multi_task else {}
        yield from (
            Solver("sklearn", _GAP_TOLERANCES, without_gram | threads) for threads in parallel or [{}]
        )
    elif case.model == "ridge" and case.is_positive:
        yield Solver("sklearn", _GAP_TOLERANCES, {"solver": "lbfgs"})
    else:
        if not is_sparse or case.selects_alpha:
            yield Solver("sklearn")
        if case.model == "ridge" and case.operation == "fit":
            yield from (
                Solver("sklearn", _GAP_TOLERANCES, {"solver": name}) for name in ("sparse_cg", "lsqr")
            )
        elif case.model == "least_squares" and is_sparse:
            yield Solver("sklearn", _GAP_TOLERANCES)


def _list_intelex(case):
    """On other cases it falls back to scikit-learn."""
    if case.operation == "fit" and not (case.dataset.is_sparse or case.multi_task or case.has_weights):
        if case.model == "elastic_net" and _has_no_bounds_but_positivity(case):
            yield _make_intelex(_GAP_TOLERANCES)
        elif not case.bounds:
            yield _make_intelex()


def _list_celer(case):
    """On scikit-learn 1.9 its multi-task and CV classes fail, and it ignores the weights of sparse rows."""
    is_supported = case.dataset.target_count == 1 and case.operation in ("fit", "path")
    is_supported &= not (case.has_weights and case.dataset.is_sparse)
    if case.model == "elastic_net" and is_supported and _has_no_bounds_but_positivity(case):
        yield Solver("celer", _GAP_TOLERANCES)


def _is_path_problem(case):
    return case.operation in ("fit", "path", "cv") and (case.multi_task or case.dataset.target_count == 1)


def _list_glmnet(case):
    if _is_path_problem(case):
        yield Solver("glmnet", _DECREASE_TOLERANCES)


def _list_adelie(case, thread_count):
    is_multi_task_cv = case.multi_task and case.operation == "cv"
    if _is_path_problem(case) and case.model != "least_squares" and not is_multi_task_cv:
        for count in sorted({thread_count, 1}, reverse=True):
            yield Solver(
                "adelie", _DECREASE_TOLERANCES, {"n_threads": count}, os.environ.get("RIATA_BENCH_ADELIE")
            )
