"""A fit reads a large X in place: it raises the process's peak memory by a small fraction of X's size."""

import json
import os
import re
import sys
from pathlib import Path

import numpy as np
import pytest
import scipy.sparse as sp
from sklearn.model_selection import KFold
from subprocesses import run_python

import riata

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="reads the peak from /proc")

SHUFFLED_FOLDS = KFold(10, shuffle=True, random_state=0)


def make_tall(rng):
    return rng.random((250_000, 100))


def make_wide(rng):
    return rng.random((200, 125_000))


def make_sparse(rng):
    """Large enough that the fixed buffers of a gradient pass are negligible."""
    n, per_row = 100_000, 160
    indices = np.sort(rng.integers(n, size=(n, per_row), dtype=np.int32)).ravel()
    X = sp.csr_matrix((rng.random(n * per_row), indices, per_row * np.arange(n + 1)), shape=(n, n))
    X.sum_duplicates()
    return X


# The data generator, the job, and the largest allowed increase in peak memory as a fraction of X's size.
CASES = {
    "lasso": (make_tall, riata.Lasso(0.01).fit, 0.1),
    "weighted elastic net": (
        make_tall,
        lambda X, y: riata.ElasticNet(0.01, standardize=True).fit(X, y, X[:, 0]),
        0.1,
    ),
    "strided ridge": (make_tall, lambda X, y: riata.Ridge().fit(X[::-1, 1:], y), 0.1),
    "least squares": (make_tall, riata.LinearRegression().fit, 0.1),
    "predict": (make_tall, lambda X, y: riata.Ridge().fit(X[:200], y[:200]).predict(X), 0.1),
    "ten folds": (make_tall, riata.LassoCV(cv=10).fit, 0.15),
    "shuffled folds": (make_tall, riata.ElasticNetCV(cv=SHUFFLED_FOLDS).fit, 0.15),
    "ridge folds": (make_tall, riata.RidgeCV(cv=SHUFFLED_FOLDS).fit, 0.15),
    "leave-one-out": (make_tall, riata.RidgeCV().fit, 0.15),
    "logistic": (make_tall, lambda X, y: riata.LogisticRegression().fit(X, y > 10), 0.15),
    "F order": (lambda rng: rng.random((100, 250_000)).T, riata.Lasso(0.01).fit, 0.1),
    "float32": (lambda rng: rng.random((500_000, 100), np.float32), riata.Lasso(0.01).fit, 0.1),
    "int8": (lambda rng: rng.integers(3, size=(800_000, 200), dtype=np.int8), riata.Lasso(0.01).fit, 0.1),
    "wide path": (make_wide, lambda X, y: riata.fit_path(X, y, eps=0.01), 0.5),
    "parallel columns": (lambda rng: make_wide(rng) + 100, riata.Lasso(0.05, fit_intercept=False).fit, 1),
    "wide ridge": (make_wide, riata.Ridge().fit, 0.5),
    "sparse path": (make_sparse, lambda X, y: riata.fit_path(X, y, eps=0.05), 2),
    "sparse ridge": (make_sparse, riata.Ridge(100).fit, 2),
}


def read_memory_bytes(field):
    return 1024 * int(re.search(rf"{field}:\s*(\d+)", Path("/proc/self/status").read_text())[1])


def measure_peak_increase(make_matrix, job):
    rng = np.random.default_rng(0)
    X = make_matrix(rng)
    y = np.asarray(X[:, :20].sum(axis=1)).ravel() + 0.1 * rng.normal(size=X.shape[0])
    byte_count = X.data.nbytes + X.indices.nbytes + X.indptr.nbytes if sp.issparse(X) else X.nbytes
    # Each thread has its own buffers, and code is paged in as it first runs. Neither grows with X.
    with riata.config(threads=2):
        job(X[:150, :120], y[:150])
        Path("/proc/self/clear_refs").write_text("5")
        before = read_memory_bytes("VmRSS")
        job(X, y)
    return (read_memory_bytes("VmHWM") - before) / byte_count


def measure_all_cases():
    """Each case runs in a fork, so that none can reuse the memory that another has freed."""
    for name, (make_matrix, job, _) in CASES.items():
        if os.fork() == 0:
            print(json.dumps([name, measure_peak_increase(make_matrix, job)]), flush=True)
            os._exit(0)
        assert os.wait()[1] == 0, name


@pytest.fixture(scope="module")
def peak_increases():
    lines = run_python("import test_peak_memory; test_peak_memory.measure_all_cases()").splitlines()
    return dict(map(json.loads, lines))


@pytest.mark.parametrize("name", CASES)
def test_peak_memory(peak_increases, name):
    assert peak_increases[name] < CASES[name][2]
