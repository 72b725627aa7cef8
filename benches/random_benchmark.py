"""The random benchmark: cases drawn by seed from one distribution, against scikit-learn or another riata.

A case is named SEED_METHOD_STORAGE_SHAPE, so a pattern such as '*_ridge_csr_*' selects one kind.
"""

import itertools
import secrets
import statistics

from harness import cli
from harness.calibration import MINIMAL_TIMING, Calibration
from harness.comparison import compare_with_baseline, compare_with_short_timeout
from harness.objective import prepare_temporary_case
from harness.report import (
    HEADINGS,
    format_markdown_results,
    format_markdown_table,
    format_ratio,
    format_row,
    write_report,
)
from harness.solvers import has_sklearn_counterpart
from harness.worker_pool import WorkerPool
from random_cases import METHODS, draw_case, get_group

DEFAULT_TIMEOUT_SECONDS = 10.0
DEFAULT_COMPETITOR_TIMEOUT_SECONDS = 1.5
WEAKEST_CASE_COUNT = 10


def add_seed_arguments(parser):
    add = parser.add_argument
    add("--first-seed", type=int, default=secrets.randbelow(10**6), metavar="SEED", help="default: random")
    add("--case-count", type=int, default=100, metavar="N", help="default: %(default)s")
    add("--basic-only", action="store_true", help="draw only what every release of riata supports")


def draw_cases(arguments, is_accepted=lambda case: True):
    """Returns the accepted cases of consecutive seeds."""
    print(f"First seed: {arguments.first_seed}")
    cases = (draw_case(seed, arguments.basic_only) for seed in itertools.count(arguments.first_seed))
    return list(itertools.islice(filter(is_accepted, cases), arguments.case_count))


def run_case(case, pool, baseline, arguments):
    calibration, best = Calibration(case, pool, arguments.timeout, MINIMAL_TIMING), None
    for repetition in range(arguments.repetitions):
        if baseline:
            result = compare_with_baseline(calibration, baseline, (case.dataset.seed + repetition) % 2 == 1)
        else:
            result = compare_with_short_timeout(calibration, arguments.competitor_timeout)
        best = result.merge_best_times(best or result)
    best.group, best.description = get_group(case), case.describe_problem(calibration.evaluator.shape)
    return best


def is_failure(result):
    return result.riata is None or not result.is_accurate(result.riata)


def list_ratios(results):
    return [result.ratio for result in results if result.ratio and not is_failure(result)]


def count_at_least_as_fast(results):
    return sum(ratio >= 1 for ratio in list_ratios(results))


def summarize_results(results, competitor_name, first_seed):
    ratios, count = list_ratios(results), count_at_least_as_fast(results)
    yield (
        f"On {len(results)} cases from seed {first_seed}, riata is at least as fast as {competitor_name} "
        f"at equal accuracy on {count} ({count / len(results):.1%})."
    )
    if ratios:
        yield (
            f"The geometric mean of the {len(ratios)} ratios is {statistics.geometric_mean(ratios):.3g}x, "
            f"the median {statistics.median(ratios):.3g}x, and the worst {format_ratio(min(ratios))}."
        )
    timeout_count = sum(bool(each.competitor and each.competitor.timed_out) for each in results)
    yield (
        f"In {timeout_count} cases {competitor_name} timed out. "
        "The timeout counts as its time, so those ratios and the mean are lower bounds."
    )
    failure_count = sum(map(is_failure, results))
    yield (
        f"In {failure_count} cases riata timed out, failed or was inaccurate, and in "
        f"{len(results) - len(ratios) - failure_count} {competitor_name} gave no accurate solution. "
        "Neither kind has a ratio or counts as at least as fast."
    )


def format_group_table(results):
    def format_cells(group, members):
        ratios = list_ratios(members)
        figures = (statistics.geometric_mean(ratios), min(ratios)) if ratios else ()
        return [group, str(len(members)), str(count_at_least_as_fast(members)), *map(format_ratio, figures)]

    names = dict.fromkeys(method.group for method in METHODS.values())
    groups = {name: [result for result in results if result.group == name] for name in names}
    rows = (format_cells(group, members) for group, members in groups.items() if members)
    return format_markdown_table(["Estimators", "Cases", "At least as fast", "Geometric mean", "Worst"], rows)


def format_weakest_table(results):
    """Failures come first. A lower bound on a ratio is no evidence of a weakness."""
    compared = [each for each in results if not (each.competitor and each.competitor.timed_out)]
    ranked = sorted(compared, key=lambda result: 0 if is_failure(result) else result.ratio or float("inf"))
    headings = "Case", "Problem", "riata", "Competitor", "Its time", "Ratio"
    return format_markdown_results(ranked[:WEAKEST_CASE_COUNT], headings)


def main():
    parser = cli.build_parser(__doc__, DEFAULT_TIMEOUT_SECONDS)
    cli.add_comparison_arguments(parser)
    add_seed_arguments(parser)
    parser.add_argument(
        "--competitor-timeout",
        type=float,
        default=DEFAULT_COMPETITOR_TIMEOUT_SECONDS,
        help="seconds for one call of scikit-learn, in addition to riata's time; default: %(default)g",
    )
    arguments = cli.parse_arguments(parser)
    baseline, results = cli.get_baseline(arguments), []
    drawn = draw_cases(arguments) if baseline else draw_cases(arguments, has_sklearn_counterpart)
    cases = cli.select_cases(parser, drawn, arguments.patterns)
    if arguments.list:
        print(*cases, sep="\n")
        return
    with WorkerPool(arguments.cpu_time) as pool:
        cli.require_riata(pool, baseline)
        print(format_row(HEADINGS))
        for case in cases:
            with prepare_temporary_case(case) as prepared:
                results.append(run_case(prepared, pool, baseline, arguments))
            print(format_row(results[-1].format_fields()), flush=True)
    competitor_name = "the baseline" if baseline else "scikit-learn"
    summary = list(summarize_results(results, competitor_name, arguments.first_seed))
    tables = format_group_table(results), format_weakest_table(results)
    machine = cli.describe_run(arguments)
    write_report(results, summary, tables, machine, pool.versions, arguments.markdown, arguments.json)


if __name__ == "__main__":
    main()
