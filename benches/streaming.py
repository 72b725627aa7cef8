"""The cost of data that is not one array: a long stream, frames, and a Dask cluster. Linux only.

python benches/streaming.py stream [--rows N] [--features P] [--batch N] [--order C|F]
python benches/streaming.py frames [--rows N] [--features P]
python benches/streaming.py dask   [--rows N] [--features P] [--batch N]
"""

import argparse
import itertools
import re
import time
from pathlib import Path

import numpy as np

import riata

FOLD_COUNT = 10

# The stream cycles through this many batches, so that drawing random numbers does not take most of the time.
# At the default sizes they total 160 MB, too much to stay in the processor's cache.
DISTINCT_BATCH_COUNT = 4


def generate_data(n, p, seed=0, order="C"):
    rng = np.random.default_rng(seed)
    X = rng.standard_normal((n, p)) if order == "C" else rng.standard_normal((p, n)).T
    X += 1
    # Not a matrix product, whose BLAS threads would keep spinning during the timed fit.
    return X, X[:, :5].sum(axis=1) + rng.standard_normal(n)


def measure_best_seconds(job, repeats=5):
    times = []
    for _ in range(repeats):
        start = time.perf_counter()
        job()
        times.append(time.perf_counter() - start)
    return min(times)


def read_resident_mb(field):
    return int(re.search(rf"{field}:\s*(\d+)", Path("/proc/self/status").read_text())[1]) * 1024 / 1e6


def measure_extra_mb(job):
    """The increase in peak resident memory during the job."""
    Path("/proc/self/clear_refs").write_text("5")
    before = read_resident_mb("VmRSS")
    job()
    return read_resident_mb("VmHWM") - before


def benchmark_stream(rows, features, batch, order):
    model = riata.LassoCV(cv=FOLD_COUNT)
    distinct = [generate_data(batch, features, seed, order) for seed in range(DISTINCT_BATCH_COUNT)]
    count = rows // batch
    seconds = measure_best_seconds(
        lambda: model.fit_batches(itertools.islice(itertools.cycle(distinct), count))
    )
    rate, peak = count * batch / seconds, read_resident_mb("VmHWM")
    print(f"{count * batch:,} x {features} in batches of {batch:,}: {seconds:.2f} s, peak {peak:.0f} MB")

    X, y = generate_data(min(rows, 4_000_000), features, order=order)
    memory_rate = len(X) / measure_best_seconds(lambda: model.fit(X, y))
    print(f"streamed  {rate / 1e6:.1f} million rows/s")
    print(f"in memory {memory_rate / 1e6:.1f} million rows/s, on {len(X):,} rows")
    print(f"time per row, streamed over in memory: {memory_rate / rate:.2f}")


def benchmark_frames(rows, features):
    import pandas as pd
    import polars as pl
    import pyarrow as pa

    X, y = generate_data(rows, features, order="F")
    columns = {f"x{j}": X[:, j] for j in range(features)}
    dtypes = itertools.cycle(["f8", "f4", "i4", "i1"])
    mixed = {name: column.astype(next(dtypes)) for name, column in columns.items()}
    inputs = {
        "NumPy, F order": X,
        "pandas, one block": pd.DataFrame(X, columns=list(columns), copy=False),
        "pandas, a block per column": pd.DataFrame(columns, copy=False),
        "pandas, mixed dtypes": pd.DataFrame(mixed),
        "polars": pl.DataFrame(columns),
        "polars, mixed dtypes": pl.DataFrame(mixed),
        "Arrow, chunks of 65,536": pa.Table.from_batches(pa.table(columns).to_batches(65_536)),
    }
    print(f"Lasso on {rows:,} x {features}, {X.nbytes / 1e6:.0f} MB as float64\n")
    print("| Input | Time (ms) | Against the array | Extra memory (MB) |\n|---|--:|--:|--:|")
    baseline = None
    for name, data in inputs.items():

        def fit(data=data):
            riata.Lasso(0.01).fit(data, y)

        extra, seconds = measure_extra_mb(fit), measure_best_seconds(fit, 9)
        baseline = baseline or seconds
        print(f"| {name} | {seconds * 1e3:.1f} | {seconds / baseline:.2f} | {extra:.1f} |")


def benchmark_dask(rows, features, batch):
    from distributed import Client

    print("| Workers | n | p | Folds | Data (MB) | Time (s) | Between workers (kB) | To the client (kB) |")
    print("|--:" * 8 + "|")
    base = (rows, features, 5)
    larger = [(4 * rows, features, 5), (rows, 4 * features, 5), (rows, features, 20)]
    for workers, jobs in (1, [base]), (2, [base, *larger]):
        with Client(
            n_workers=workers, threads_per_worker=1, host="127.0.0.1", dashboard_address=None
        ) as client:
            for n, p, folds in jobs:
                seconds, sent = _measure_cluster_fit(client, n, p, folds, batch)
                figures = (
                    f"{8 * n * p / 1e6:,.0f} | {seconds:.2f} | {sent[0] / 1e3:,.0f} | {sent[1] / 1e3:,.0f}"
                )
                print(f"| {workers} | {n:,} | {p} | {folds} | {figures} |")


def _measure_cluster_fit(client, n, p, folds, batch):
    """The time of a fit to rows that the workers already hold, and the bytes that one fit sends."""
    import dask.array as da
    from distributed import wait

    def count_sent_bytes(dask_worker):
        log = dask_worker.transfer_outgoing_log
        to_client = sum(entry["total"] for entry in log if entry["who"] is None)
        return np.array([sum(entry["total"] for entry in log) - to_client, to_client])

    data = da.random.default_rng(0).random((n, p + 1), chunks=(batch, -1)).persist()
    wait(data)
    model = riata.LassoCV(cv=folds)
    seconds = measure_best_seconds(lambda: model.fit(data[:, :p], data[:, p]), 3)
    before = sum(client.run(count_sent_bytes).values())
    model.fit(data[:, :p], data[:, p])
    return seconds, sum(client.run(count_sent_bytes).values()) - before


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    commands = parser.add_subparsers(required=True)
    for name, job, defaults in [
        ("stream", benchmark_stream, {"rows": 100_000_000, "features": 50, "batch": 100_000, "order": "C"}),
        ("frames", benchmark_frames, {"rows": 2_000_000, "features": 50}),
        ("dask", benchmark_dask, {"rows": 2_000_000, "features": 50, "batch": 250_000}),
    ]:
        command = commands.add_parser(name)
        command.set_defaults(job=job)
        for flag, default in defaults.items():
            command.add_argument(f"--{flag}", type=type(default), default=default)
    arguments = vars(parser.parse_args())
    arguments.pop("job")(**arguments)


if __name__ == "__main__":
    main()
