"""The slowdown from disabling each optional method of riata, on the cases that use it."""

import math
import statistics
from collections import defaultdict
from contextlib import suppress
from typing import NamedTuple

import glm_suite
import headline_suite
import random_benchmark
from harness import cli
from harness.calibration import QUICK_TIMING, Calibration
from harness.datasets import PublicDataset, PublicTable
from harness.objective import prepare_temporary_case
from harness.solvers import Solver
from harness.worker_pool import SolverError, SolverTimeoutError, WorkerPool

from riata._riata import list_methods


class Slowdown(NamedTuple):
    ratio: float
    case_name: str


def run_fastest_trial(calibration, disabled_methods, repetition_count):
    """Returns None on a timeout."""
    solver = Solver("riata", options={"disabled_methods": disabled_methods})
    with suppress(SolverTimeoutError):
        trials = [calibration.run_trial(solver, None, QUICK_TIMING) for _ in range(repetition_count)]
        return min(trials, key=lambda trial: trial.seconds)
    return None


def ablate_case(calibration, methods, repetition_count):
    """Yields each of ``methods`` that the case uses, and its `Slowdown`. A timeout counts as its duration."""
    name = calibration.case.name
    if (default := run_fastest_trial(calibration, [], repetition_count)) is None:
        print(f"{name}: timeout at the defaults", flush=True)
        return
    calibration.update_best_objectives(default, is_reference=True)
    for method in (method for method in default.used_methods if method in methods):
        trial = run_fastest_trial(calibration, [method], repetition_count)
        ratio = (trial.seconds if trial else calibration.timeout) / default.seconds
        if trial is None:
            note = " (timeout)"
        elif math.isnan(error := calibration.compute_error(trial)):
            note = " (different alpha selected)"
        else:
            note = f" (inaccurate: {error:.0e})" if error > calibration.case.max_error else ""
        print(f"{name}: {default.seconds * 1e3:.4g} ms; {ratio:.2f}x without {method}{note}", flush=True)
        yield method, Slowdown(ratio, name)


def print_table(methods, slowdowns, public_case_names):
    print("\n| Method | Random cases | Geometric mean | Largest | Largest on public data |")
    print("|---|--:|--:|---|---|")
    for method in methods:
        public = [each for each in slowdowns[method] if each.case_name in public_case_names]
        drawn = [each for each in slowdowns[method] if each.case_name not in public_case_names]
        mean = f"{statistics.geometric_mean(each.ratio for each in drawn):.2f}x" if drawn else ""
        largest = ("{:.2f}x `{}`".format(*max(group)) if group else "" for group in (drawn, public))
        print(f"| `{method}` | {len(drawn)} | {mean} | {' | '.join(largest)} |")


def main():
    parser = cli.build_parser(__doc__, random_benchmark.DEFAULT_TIMEOUT_SECONDS)
    random_benchmark.add_seed_arguments(parser)
    parser.add_argument("--method", action="append", choices=list_methods(), help="repeatable; default: all")
    parser.add_argument("--public-data", action="store_true", help="add the suites' cases on public data")
    arguments = cli.parse_arguments(parser)
    public_cases = [
        case
        for case in (headline_suite.CASES + glm_suite.CASES if arguments.public_data else [])
        if isinstance(case.dataset, PublicDataset | PublicTable) and case.dataset.is_available
    ]
    cases = cli.select_cases(
        parser, random_benchmark.draw_cases(arguments) + public_cases, arguments.patterns
    )
    if arguments.list:
        print(*cases, sep="\n")
        return
    methods, slowdowns = arguments.method or list_methods(), defaultdict(list)
    with WorkerPool(arguments.cpu_time) as pool:
        for case in cases:
            with prepare_temporary_case(case) as prepared:
                calibration = Calibration(prepared, pool, arguments.timeout)
                try:
                    for method, slowdown in ablate_case(calibration, methods, arguments.repetitions):
                        slowdowns[method].append(slowdown)
                except SolverError as error:
                    print(f"{case.name}: {error}", flush=True)
    print_table(methods, slowdowns, {case.name for case in public_cases})


if __name__ == "__main__":
    main()
