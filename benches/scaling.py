"""How time and memory grow with each dimension, and the memory of very large problems. Linux only.

python benches/scaling.py [NAME ...] [--scale FRACTION]

A name selects every case that starts with it. The exit status is 1 if a case exceeds its memory limit.
"""

import argparse
import multiprocessing
import sys
import tempfile
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from pathlib import Path

from harness.datasets import Autoregressive, UniformSparse
from sklearn.model_selection import KFold
from streaming import measure_best_seconds, measure_extra_mb

import riata

# Calls that take less than this are repeated, for their best time.
MAX_REPEATED_SECONDS = 1.0


def make_tall(n, p=100, target_count=1):
    return Autoregressive(n, p, 0.5, 20, target_count=target_count)


def make_wide(n, p):
    return Autoregressive(n, p, 0.5, 20, layout="F")


def make_sparse(n, p, nonzero_count):
    return UniformSparse(n, p, nonzero_count / (n * p), 200)


def make_path_call(**parameters):
    return partial(riata.fit_path, **{"eps": 0.01} | parameters)


def make_ten_fold_call(estimator_class, shuffle=False):
    return estimator_class(cv=KFold(10, shuffle=True, random_state=0) if shuffle else 10).fit


FIT_LASSO, FIT_RIDGE = riata.Lasso(0.02).fit, riata.Ridge().fit

# Each maps a multiplier k, which is 1 and then 10, and a function that applies --scale to a size, to the
# dataset and the call.
GROWTH_CASES = {
    "rows/lasso": lambda k, scale: (make_tall(scale(100_000 * k)), FIT_LASSO),
    "rows/leave-one-out": lambda k, scale: (make_tall(scale(50_000 * k)), riata.RidgeCV().fit),
    "columns/tall-ridge": lambda k, scale: (make_tall(scale(100_000), 50 * k), FIT_RIDGE),
    "columns/wide-path": lambda k, scale: (make_wide(500, scale(20_000 * k)), make_path_call()),
    "columns/wide-ridge": lambda k, scale: (make_wide(500, scale(20_000 * k)), FIT_RIDGE),
    "non-zeros/path": lambda k, scale: (
        make_sparse(scale(100_000), scale(100_000), scale(1_000_000 * k)),
        make_path_call(eps=0.05),
    ),
    "non-zeros/ridge": lambda k, scale: (
        make_sparse(scale(100_000), scale(100_000), scale(1_000_000 * k)),
        FIT_RIDGE,
    ),
    "folds/tall": lambda k, scale: (make_tall(scale(200_000)), riata.LassoCV(cv=5 * k).fit),
    "folds/wide": lambda k, scale: (make_wide(200, scale(10_000)), riata.LassoCV(cv=5 * k, eps=0.01).fit),
    "alphas/tall": lambda k, scale: (make_tall(scale(200_000)), make_path_call(alphas=100 * k)),
    "alphas/wide": lambda k, scale: (make_wide(500, scale(20_000)), make_path_call(alphas=100 * k)),
    "targets/lasso": lambda k, scale: (make_tall(scale(200_000), target_count=5 * k), FIT_LASSO),
    "targets/ridge": lambda k, scale: (make_tall(scale(200_000), target_count=5 * k), FIT_RIDGE),
    "targets/multi-task": lambda k, scale: (
        make_tall(scale(200_000), target_count=5 * k),
        riata.MultiTaskLasso(0.02).fit,
    ),
}


def make_gigabyte(scale):
    return make_tall(scale(1_250_000))


def make_million_square(scale):
    return make_sparse(scale(10**6), scale(10**6), scale(50 * 10**6))


# The dataset, the call, and the limit on its extra memory as a fraction of X.
MEMORY_CASES = {
    "gigabyte/lasso": (make_gigabyte, FIT_LASSO, 0.10),
    "gigabyte/ridge": (make_gigabyte, FIT_RIDGE, 0.10),
    "gigabyte/cv": (make_gigabyte, make_ten_fold_call(riata.LassoCV), 0.15),
    "gigabyte/shuffled-cv": (make_gigabyte, make_ten_fold_call(riata.LassoCV, shuffle=True), 0.15),
    "gigabyte/shuffled-ridge-cv": (make_gigabyte, make_ten_fold_call(riata.RidgeCV, shuffle=True), 0.15),
    "million/path": (make_million_square, make_path_call(), 2.0),
    "million/ridge": (make_million_square, FIT_RIDGE, 2.0),
}


def _measure_in_this_process(dataset, fit, cache_directory):
    X, y = dataset.load(cache_directory)
    byte_count = X.data.nbytes + X.indices.nbytes + X.indptr.nbytes if dataset.is_sparse else X.nbytes
    call, times = partial(fit, X, y), []
    extra_megabytes = measure_extra_mb(lambda: times.append(measure_best_seconds(call, 1)))
    if times[0] < MAX_REPEATED_SECONDS:
        times.append(measure_best_seconds(call, 3))
    return min(times), extra_megabytes, byte_count / 1e6


def measure_case(dataset, fit, cache_directory):
    """Returns the seconds, extra megabytes and megabytes of X, from a process with no freed memory."""
    dataset.store(cache_directory)
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(_measure_in_this_process, dataset, fit, cache_directory).result()


def report_growth(names, scale, cache_directory):
    print("| Dimension | Time (s) | At 10x | Ratio | Extra memory (MB) | At 10x | X at 10x (MB) |")
    print("|---" + "|--:" * 6 + "|")
    for name in names:
        (seconds, memory, _), (large_seconds, large_memory, x_megabytes) = (
            measure_case(*GROWTH_CASES[name](k, scale), cache_directory) for k in (1, 10)
        )
        times = f"{seconds:.3f} | {large_seconds:.3f} | {large_seconds / seconds:.1f}"
        print(f"| {name} | {times} | {memory:.0f} | {large_memory:.0f} | {x_megabytes:.0f} |", flush=True)


def report_memory(names, scale, cache_directory):
    """Returns whether every case is within its limit."""
    print("| Case | X (MB) | Time (s) | Extra memory (MB) | Fraction of X | Limit |")
    print("|---" + "|--:" * 5 + "|")
    is_within_limits = True
    for name in names:
        make_dataset, fit, limit = MEMORY_CASES[name]
        seconds, memory, x_megabytes = measure_case(make_dataset(scale), fit, cache_directory)
        is_within_limits &= memory <= limit * x_megabytes
        fractions = f"{memory / x_megabytes:.1%} | {limit:.0%}"
        print(f"| {name} | {x_megabytes:.0f} | {seconds:.2f} | {memory:.0f} | {fractions} |", flush=True)
    return is_within_limits


def main():
    parser = argparse.ArgumentParser(
        description=__doc__,
        epilog="cases:\n  " + "\n  ".join(GROWTH_CASES | MEMORY_CASES),
        formatter_class=argparse.RawTextHelpFormatter,
    )
    parser.add_argument("names", nargs="*", default=[""], metavar="NAME")
    parser.add_argument(
        "--scale", type=float, default=1.0, help="shrink the data; the limits then do not apply"
    )
    arguments = parser.parse_args()
    growth_names, memory_names = (
        [name for name in cases if name.startswith(tuple(arguments.names))]
        for cases in (GROWTH_CASES, MEMORY_CASES)
    )
    if not growth_names and not memory_names:
        parser.error(f"no case starts with any of {arguments.names}")

    def scale_size(size):
        return round(size * arguments.scale)

    with tempfile.TemporaryDirectory() as directory:
        if growth_names:
            report_growth(growth_names, scale_size, Path(directory))
            print()
        if (
            memory_names
            and not report_memory(memory_names, scale_size, Path(directory))
            and arguments.scale >= 1
        ):
            sys.exit(1)


if __name__ == "__main__":
    main()
