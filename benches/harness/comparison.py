"""Times one case: riata against the fastest competitor, or against a baseline build of riata."""

from contextlib import suppress

from .calibration import QUICK_TIMING, Trial
from .report import Result, Timing
from .solvers import RIATA
from .worker_pool import SolverError, SolverTimeoutError


def compare_with_competitors(calibration, recalibrate=False, use_cached_times=False):
    """Runs riata first, so competitors are checked against a best known objective that includes it."""
    case = calibration.case
    result = Result(case.name, case.max_error, case.target_ratio, has_base_case=case.base_case is not None)
    trial = _run_riata(calibration, RIATA, QUICK_TIMING if use_cached_times else calibration.policy, result)
    if not case.base_case:
        fastest = (
            calibration.find_fastest_trial() if use_cached_times else _time_fastest(calibration, recalibrate)
        )
        result.competitor = _get_competitor_timing(fastest, calibration)
    result.riata = _to_timing(trial, calibration)
    return result


def compare_with_short_timeout(calibration, extra_seconds):
    """Gives competitors ``extra_seconds`` more than riata took. They do not run if riata fails."""
    result = Result(calibration.case.name, calibration.case.max_error)
    trial = _run_riata_as_reference(calibration, result)
    if isinstance(trial, Trial):
        calibration.competitor_timeout = trial.seconds + extra_seconds
        result.competitor = _get_competitor_timing(_time_fastest(calibration, recalibrate=False), calibration)
    result.riata = _to_timing(trial, calibration)
    return result


def compare_with_recorded_competitor(calibration):
    """Needs no calibration."""
    case = calibration.case
    result = Result(case.name, case.max_error, case.target_ratio, has_base_case=case.base_case is not None)
    trial = _run_riata_as_reference(calibration, result)
    if isinstance(trial, Trial) and not case.base_case:
        try:
            result.competitor = _to_timing(calibration.run_recorded_competitor(), calibration)
        except SolverError as error:
            result.failure = f"{case.recorded_competitor[0]}: {error}"
    result.riata = _to_timing(trial, calibration)
    return result


def _run_riata_as_reference(calibration, result):
    """Like `_run_riata`. The best known objectives are then riata's, until a competitor's are lower."""
    trial = _run_riata(calibration, RIATA, calibration.policy, result)
    if isinstance(trial, Trial):
        if calibration.case.selects_alpha:
            calibration.compute_reference([RIATA])
        calibration.update_best_objectives(trial, is_reference=True)
    return trial


def _get_competitor_timing(fastest, calibration):
    if fastest:
        return Timing.from_trial(fastest, calibration)
    timed_out = [name for name, failure in calibration.failures.items() if failure == "timeout"]
    return Timing(timed_out[0], calibration.competitor_timeout, timed_out=True) if timed_out else None


def _time_fastest(calibration, recalibrate):
    """Returns a trial of the fastest accurate competitor. Calibrates first if none is on record."""
    if not recalibrate and (fastest := calibration.find_fastest_trial()):
        with suppress(SolverError):  # it is no longer installed, or no longer works
            return calibration.repeat_trial(fastest)
    calibration.calibrate_competitors()
    return calibration.find_fastest_trial()


def compare_with_baseline(calibration, baseline, baseline_first):
    """The lower of the two objectives is the reference, so no other library is needed."""
    result = Result(calibration.case.name, calibration.case.max_error)
    order = [baseline, RIATA] if baseline_first else [RIATA, baseline]
    trials = [_run_riata(calibration, solver, QUICK_TIMING, result) for solver in order]
    finished = [trial for trial in trials if isinstance(trial, Trial)]
    for trial in finished:
        calibration.update_best_objectives(trial, is_reference=True)
    timings = [_to_timing(trial, calibration) for trial in trials]
    result.riata, result.competitor = reversed(timings) if baseline_first else timings
    if result.competitor:
        result.competitor.solver_name = baseline.name.replace("riata", "baseline", 1)
    if len({trial.first_alpha_index for trial in finished}) > 1:
        result.failure = "different alphas selected"
    return result


def _run_riata(calibration, solver, policy, result):
    """Returns a `Trial`, a timed-out `Timing`, or None after recording the failure in ``result``."""
    try:
        return calibration.run_trial(solver, None, policy)
    except SolverTimeoutError:
        return Timing(solver.name, calibration.timeout, timed_out=True)
    except SolverError as error:
        result.failure = f"{'riata' if solver is RIATA else 'baseline'}: {error}"
        return None


def _to_timing(trial, calibration):
    return Timing.from_trial(trial, calibration) if isinstance(trial, Trial) else trial
