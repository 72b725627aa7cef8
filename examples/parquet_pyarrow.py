"""Cross-validate an elastic net over a directory of Parquet files, holding one batch of rows at a time.

Usage: python examples/parquet_pyarrow.py [DIRECTORY TARGET]

Every column but TARGET is a feature. Without arguments, it writes a small synthetic data set.
"""

import sys
import tempfile
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

import riata


def read_batches(directory):
    for path in sorted(Path(directory).glob("*.parquet")):
        with pq.ParquetFile(path) as file:
            yield from file.iter_batches(batch_size=100_000)


def fit_model(directory, target):
    model = riata.ElasticNetCV(l1_ratio=[0.5, 0.9, 1.0], cv=10, standardize=True, rule="1se")
    return model.fit_batches(read_batches(directory), target=target)


def write_sales(directory):
    """A year of synthetic sales, one file a month. Only area, rooms and garden affect the price."""
    rng, row_count = np.random.default_rng(0), 20_000
    for month in range(1, 13):
        columns = {
            "area": rng.gamma(9, 10, row_count).astype(np.float32),
            "rooms": rng.integers(1, 7, row_count, dtype=np.int8),
            "garden": rng.random(row_count) < 0.3,
            "house_number": rng.integers(1, 200, row_count),
            "latitude": rng.normal(48, 0.1, row_count),
        }
        price = (
            3 * columns["area"]
            + 12.0 * columns["rooms"]
            + 40 * columns["garden"]
            + rng.normal(0, 30, row_count)
        )
        pq.write_table(pa.table({**columns, "price": price}), Path(directory) / f"2024-{month:02}.parquet")


def main(fit_model):
    if sys.argv[1:]:
        model = fit_model(*sys.argv[1:])
    else:
        with tempfile.TemporaryDirectory() as directory:
            write_sales(directory)
            model = fit_model(directory, "price")
    print(f"alpha {model.alpha_:.4g}, l1_ratio {model.l1_ratio_}")
    for name, coef in zip(model.coef_names_, model.coef_, strict=True):
        print(f"{name:>15} {coef:10.3f}")


if __name__ == "__main__":
    main(fit_model)
