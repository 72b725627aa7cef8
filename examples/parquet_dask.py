"""Cross-validate an elastic net over a directory of Parquet files on a Dask cluster.

Usage: python examples/parquet_dask.py [DIRECTORY TARGET]

It starts two worker processes on this machine; give ``Client`` a scheduler's address to use a larger cluster.
"""

import dask.dataframe as dd
from dask.distributed import Client
from parquet_pyarrow import main

import riata


def fit_model(directory, target):
    with Client(n_workers=2, host="127.0.0.1", dashboard_address=None):
        table = dd.read_parquet(directory)
        model = riata.ElasticNetCV(l1_ratio=[0.5, 0.9, 1.0], cv=10, standardize=True, rule="1se")
        return model.fit(table.drop(columns=target), table[target])


if __name__ == "__main__":
    main(fit_model)
