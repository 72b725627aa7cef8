"""The command-line options that the benchmarks share, and the driver of the fixed suites."""

import argparse
import shutil
from fnmatch import fnmatch
from pathlib import Path

from .calibration import DEFAULT_TIMEOUT_SECONDS, Calibration
from .comparison import compare_with_baseline, compare_with_competitors, compare_with_recorded_competitor
from .machine import compute_roofline_seconds, describe_machine, load_peak_rates
from .objective import prepare_case
from .report import (
    HEADINGS,
    Result,
    Timing,
    format_markdown_results,
    format_row,
    summarize_mean,
    write_report,
)
from .solvers import RIATA, Solver
from .worker_pool import WorkerPool


def _find_interpreter(name):
    """Returns an absolute path. Following symbolic links would leave a virtual environment."""
    if (path := shutil.which(name)) is None:
        raise argparse.ArgumentTypeError(f"{name!r} is not an executable")
    return str(Path(path).absolute())


def build_parser(description, default_timeout):
    parser = argparse.ArgumentParser(
        description=description, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    add = parser.add_argument
    add("patterns", nargs="*", metavar="CASE", help="names or shell patterns; default: all")
    add("--cpu-time", action="store_true", help="measure CPU time on one thread instead of wall time on all")
    add("--repetitions", type=int, default=1, metavar="N", help="keep each solver's best of N repetitions")
    add("--timeout", type=float, default=default_timeout, help="seconds for one call; default: %(default)g")
    add("--list", action="store_true", help="print the definitions of the selected cases and exit")
    return parser


def add_comparison_arguments(parser):
    add = parser.add_argument
    add("--baseline", type=_find_interpreter, metavar="PYTHON", help="compare with this Python's riata")
    add("--markdown", type=Path, metavar="FILE", help="write the table as Markdown")
    add("--json", type=Path, metavar="FILE", help="write the results as JSON")


def parse_arguments(parser):
    arguments = parser.parse_args()
    if arguments.repetitions < 1 or not arguments.timeout > 0:
        parser.error(
            f"--repetitions and --timeout must be > 0; got {arguments.repetitions}, {arguments.timeout}"
        )
    return arguments


def select_cases(parser, cases, patterns):
    """Returns the matching cases and their base cases."""
    names = set()
    for pattern in patterns or ["*"]:
        matches = [case for case in cases if fnmatch(case.name, pattern)]
        if not matches:
            parser.error(f"no case matches {pattern!r}; --list prints the cases")
        names.update(name for case in matches for name in (case.name, case.base_case))
    return [case for case in cases if case.name in names]


def get_baseline(arguments):
    """Returns the riata to compare with, or None to compare with the competitors."""
    return Solver("riata", interpreter=arguments.baseline) if arguments.baseline else None


def require_riata(pool, baseline):
    for solver in filter(None, [RIATA, baseline]):
        if not pool.is_installed(solver):
            raise SystemExit(f"{solver.interpreter or 'This Python'} cannot import riata.")


def describe_run(arguments):
    return describe_machine() | {"clock": "CPU time, one thread" if arguments.cpu_time else "wall time"}


def _compare_with_cached_competitors(calibration, arguments, recalibrate):
    calibration.load()
    if not arguments.riata_only:
        calibration.compute_reference(calibration.competitors.values())
    result = compare_with_competitors(calibration, recalibrate, use_cached_times=arguments.riata_only)
    calibration.save()
    return result


def _run_repetition(cases, arguments, repetition, machine, versions):
    """Yields each case and its result, and adds the libraries that ran to ``versions``."""
    baseline, results = get_baseline(arguments), {}
    with WorkerPool(arguments.cpu_time) as pool:
        require_riata(pool, baseline)
        for case in cases:
            if not case.dataset.is_available:
                yield case, Result(case.name, case.max_error, failure="data file missing")
                continue
            prepare_case(case)
            calibration = Calibration(case, pool, arguments.timeout)
            if baseline:
                result = compare_with_baseline(calibration, baseline, baseline_first=repetition % 2 == 1)
            elif arguments.recorded and (case.recorded_competitor or case.base_case):
                result = compare_with_recorded_competitor(calibration)
            else:
                recalibrate = arguments.calibrate and repetition == 0
                result = _compare_with_cached_competitors(calibration, arguments, recalibrate)
            if not baseline:
                result.roofline_seconds = compute_roofline_seconds(machine, case, calibration.evaluator.shape)
                if case.base_case and (base := results[case.base_case].riata):
                    result.competitor = Timing(**vars(base) | {"solver_name": f"riata on {case.base_case}"})
            versions |= calibration.versions
            results[case.name] = result
            yield case, result
        versions |= pool.versions


def run_suite(description, cases, cases_in_mean):
    parser = build_parser(description, DEFAULT_TIMEOUT_SECONDS)
    add_comparison_arguments(parser)
    modes = parser.add_mutually_exclusive_group()
    modes.add_argument(
        "--calibrate", action="store_true", help="try every competitor again, not only the fastest"
    )
    modes.add_argument("--riata-only", action="store_true", help="take the competitors' times from the cache")
    modes.add_argument(
        "--recorded", action="store_true", help="skip the calibration of a case that names its competitor"
    )
    parser.add_argument("--main-only", action="store_true", help="run only the cases of the geometric mean")
    arguments = parse_arguments(parser)
    baseline = get_baseline(arguments)
    if baseline and (arguments.calibrate or arguments.riata_only or arguments.recorded):
        parser.error("--calibrate, --riata-only and --recorded apply to competitors, not to a baseline")
    if arguments.cpu_time and not baseline:
        parser.error("--cpu-time needs a baseline, because the cached times of competitors are wall times")
    cases = select_cases(parser, cases_in_mean if arguments.main_only else cases, arguments.patterns)
    if arguments.list:
        print(*cases, sep="\n")
        return

    machine = describe_run(arguments) | ({} if baseline else load_peak_rates(not arguments.riata_only))
    best_results, versions = {}, {}
    for repetition in range(arguments.repetitions):
        print(format_row(HEADINGS))
        for case, result in _run_repetition(cases, arguments, repetition, machine, versions):
            result.is_in_mean = case in cases_in_mean
            best_results[case.name] = result.merge_best_times(best_results.get(case.name, result))
            print(format_row(best_results[case.name].format_fields()), flush=True)
    results = list(best_results.values())
    if arguments.riata_only:
        machine["clock"] += "; the competitors' times are from an earlier run"
    summary, tables = list(summarize_mean(results)), [format_markdown_results(results)]
    write_report(results, summary, tables, machine, versions, arguments.markdown, arguments.json)
