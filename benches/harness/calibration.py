"""Tolerance calibration: finds the fastest competitor and tolerance that are accurate enough on a case.

Trials store their objectives, not a pass or fail, because a later run may lower the best known objective.
"""

import json
import math
from contextlib import suppress
from dataclasses import asdict, dataclass

import numpy as np

from .measurements import TimingPolicy
from .objective import ObjectiveEvaluator
from .solvers import CORE_COUNT, list_competitors, make_tolerances
from .worker_pool import SolverError, SolverTimeoutError

DEFAULT_TIMEOUT_SECONDS = 60.0  # of one call, until an accurate competitor sets a shorter one
FULL_TIMING = TimingPolicy(call_count=5, min_seconds=0.3, max_seconds=3.0)
QUICK_TIMING = TimingPolicy(call_count=5, min_seconds=0.15, max_seconds=0.6)
MINIMAL_TIMING = TimingPolicy(call_count=3, min_seconds=0.03, max_seconds=0.25)
_CALIBRATION_TIMING = TimingPolicy(call_count=1, min_seconds=0.015, max_seconds=0.0)
_RECORDED_TIMING = TimingPolicy(call_count=3, min_seconds=0.3, max_seconds=1.5)
_SINGLE_CALL = TimingPolicy(call_count=1, min_seconds=0.0, max_seconds=0.0)
_LARGE_ERROR = 1e-4  # a solver needs much more work to remove an error above this
_STARTUP_SECONDS = 0.1  # what even the smallest first call may spend on lazy imports and starting threads
# The reference solution uses the first of these indices into a solver's tolerances at which it finishes.
_REFERENCE_TOLERANCE_INDICES = (6, 4)


def _compute_competitive_seconds(fastest_seconds):
    """Returns the longest cold call that could still be fastest when warm. A short call can halve."""
    return 1.15 * fastest_seconds + min(1.2 * fastest_seconds, 0.6)


def _list_tolerances_from(tol, solver):
    """Returns the powers of ten from ``tol`` to the solver's tightest tolerance. A direct solver has None."""
    if tol is None:
        return [None]
    first, last = (round(-math.log10(each)) for each in (tol, solver.tolerances[-1]))
    return make_tolerances(first, last)


@dataclass
class Trial:
    solver_name: str
    tol: float | None
    seconds: float
    extra_bytes: float
    first_alpha_index: int
    objectives: list[float]
    used_methods: list[str]


class Calibration:
    """The trials and the best known objectives of one prepared case."""

    def __init__(self, case, pool, timeout=DEFAULT_TIMEOUT_SECONDS, policy=FULL_TIMING):
        """``policy`` is that of the timings that are reported."""
        self.case, self.pool, self.evaluator = case, pool, ObjectiveEvaluator(case)
        self.timeout, self.competitor_timeout, self.policy = timeout, timeout, policy
        competitors = list_competitors(case, self.evaluator.shape, 1 if pool.use_cpu_time else CORE_COUNT)
        self.competitors = {solver.name: solver for solver in competitors}
        self.best_objectives = np.full(len(self.evaluator.alphas), math.nan)
        self.trials, self.failures, self.versions = [], {}, {}
        self._path = case.directory / "calibration.json"

    def load(self):
        if self._path.exists():
            state = json.loads(self._path.read_text())
            self.best_objectives = np.array(state["best_objectives"])
            self.trials = [Trial(**trial) for trial in state["trials"]]
            self.failures, self.versions = state["failures"], state["versions"]

    def save(self):
        state = {"best_objectives": self.best_objectives.tolist(), "trials": list(map(asdict, self.trials))}
        self._path.write_text(json.dumps(state | {"failures": self.failures, "versions": self.versions}))

    def compute_error(self, trial):
        """Returns the largest excess over the best known objective, or NaN if there is no reference."""
        objectives = np.array(trial.objectives)
        if self.case.operation == "path" and len(objectives) < len(self.best_objectives):
            return math.inf
        return float(np.max(objectives - self.best_objectives[trial.first_alpha_index :][: len(objectives)]))

    def find_fastest_trial(self):
        """Returns the fastest trial that is accurate enough, or None."""
        accurate = (trial for trial in self.trials if self.compute_error(trial) <= self.case.max_error)
        return min(accurate, key=lambda trial: trial.seconds, default=None)

    def run_trial(self, solver, tol, policy, timeout=None, is_reference=False):
        """Times a solver. Only a reference run may be the first to set an alpha's best known objective."""
        seconds, extra_bytes, solution, used_methods = self.pool.measure_solver(
            self.case, self.evaluator.shape, solver, tol, policy, timeout or self.timeout, is_reference
        )
        self.versions[solver.worker_name] = self.pool.versions[solver.worker_name]
        objectives = self.evaluator.compute_objectives(solution)
        trial = Trial(
            solver.name,
            tol,
            seconds,
            extra_bytes,
            solution.first_alpha_index,
            objectives.tolist(),
            used_methods,
        )
        self.update_best_objectives(trial, is_reference)
        return trial

    def update_best_objectives(self, trial, is_reference):
        best = self.best_objectives[trial.first_alpha_index :][: len(trial.objectives)]
        np.fmin(best, trial.objectives, out=best, where=is_reference | ~np.isnan(best))

    def compute_reference(self, solvers):
        """Sets the best known objectives, if there are none, from the first tight run that finishes."""
        for solver in solvers:
            last_index = len(solver.tolerances) - 1
            for tol in dict.fromkeys(
                solver.tolerances[min(k, last_index)] for k in _REFERENCE_TOLERANCE_INDICES
            ):
                if not np.isnan(self.best_objectives).all():
                    return
                with suppress(SolverError):
                    self.run_trial(solver, tol, _SINGLE_CALL, is_reference=True)

    def calibrate_competitors(self):
        """Discards the trials on record, and calibrates every competitor."""
        self.trials, self.failures = [], {}
        for solver in self.competitors.values():
            try:
                self._tighten_tolerance(solver)
            except SolverError as error:
                self.failures[solver.name] = str(error)
        if fastest := self.find_fastest_trial():
            with suppress(SolverError):
                self._loosen_tolerance(fastest)

    def run_recorded_competitor(self):
        """Times the case's recorded competitor, from its recorded tolerance down to an accurate one."""
        prefix, tol = self.case.recorded_competitor
        solvers = [solver for name, solver in self.competitors.items() if name.startswith(prefix)]
        if not solvers:
            raise SolverError("not a competitor on this machine")
        solver, *others = solvers
        for tighter in _list_tolerances_from(tol, solver):
            trial = self.run_trial(solver, tighter, _RECORDED_TIMING)
            if self.compute_error(trial) <= self.case.max_error:
                return self._try_other_thread_counts(trial, others)
        return None

    def _try_other_thread_counts(self, trial, solvers):
        """Returns the fastest accurate trial. On small data, adelie is faster on one thread."""
        for solver in solvers:
            with suppress(SolverError):
                other = self.run_trial(solver, trial.tol, _RECORDED_TIMING, trial.seconds + _STARTUP_SECONDS)
                if other.seconds < trial.seconds and self.compute_error(other) <= self.case.max_error:
                    trial = other
        return trial

    def repeat_trial(self, trial):
        """Returns a new timing. ``trial`` keeps the best, so that a busy machine cannot favor riata."""
        repeated = self.run_trial(self.competitors[trial.solver_name], trial.tol, self.policy)
        trial.seconds = min(trial.seconds, repeated.seconds)
        return repeated

    def _loosen_tolerance(self, trial):
        """A solver that is accurate at its loosest listed tolerance may be accurate, and faster, above it."""
        solver = self.competitors[trial.solver_name]
        if trial.tol is None or trial.tol != solver.tolerances[0]:
            return
        for tol in (10 * trial.tol, 100 * trial.tol):
            self.trials.append(looser := self.run_trial(solver, tol, _CALIBRATION_TIMING))
            if not self.compute_error(looser) <= self.case.max_error:
                return
            self._repeat_if_short(looser)

    def _tighten_tolerance(self, solver):
        """Tightens the tolerance until the solver is accurate enough, or too slow to be the fastest."""
        fastest = self.find_fastest_trial()
        fastest_seconds = fastest.seconds if fastest else self.competitor_timeout
        max_seconds = min(_compute_competitive_seconds(fastest_seconds), self.competitor_timeout)
        for tol in self._list_remaining_tolerances(solver):
            trial = self.run_trial(solver, tol, _CALIBRATION_TIMING, max_seconds + _STARTUP_SECONDS)
            self.trials.append(trial)
            error = self.compute_error(trial)
            if trial.seconds > (fastest_seconds + _STARTUP_SECONDS if error > _LARGE_ERROR else max_seconds):
                if not fastest and not error <= self.case.max_error:
                    raise SolverTimeoutError("timeout")
                return
            if error <= self.case.max_error:
                self._repeat_if_short(trial)
                return

    def _repeat_if_short(self, trial):
        """The policy would make only one call of a longer trial, as it does for riata."""
        if trial.seconds < self.policy.max_seconds:
            self.repeat_trial(trial)

    def _list_remaining_tolerances(self, solver):
        """Leaves out the tolerances that were too loose for the same algorithm at another thread count."""
        too_loose = {
            trial.tol
            for trial in self.trials
            if self.competitors[trial.solver_name].algorithm == solver.algorithm
            and self.compute_error(trial) > self.case.max_error
        }
        return [tol for tol in solver.tolerances if tol not in too_loose]
