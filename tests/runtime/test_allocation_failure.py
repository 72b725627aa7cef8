"""A tight limit on the address space gives a result or `MemoryError`, never an abort."""

import json
import sys

import pytest
from subprocesses import run_python

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="only Linux enforces RLIMIT_AS")

# Each job runs in a forked child, so that it starts from the same heap and a crash is only an exit code.
PROGRAM = """
import json, os, resource
import numpy as np, scipy.sparse
from riata import *

rng = np.random.default_rng(0)

def make_sparse(n, p, per_row):
    coordinates = np.arange(n).repeat(per_row), rng.integers(p, size=per_row * n)
    X = scipy.sparse.csr_array((rng.normal(size=per_row * n), coordinates), (n, p))
    return X, X[:, :20].sum(axis=1) + 0.1 * rng.normal(size=n)

def make_dense(n, p):
    X = rng.normal(size=(n, p))
    return X, X[:, 0] + rng.normal(size=n)

X, y = {data}

def run_job(thread_count, margin_megabytes):
    with config(threads=thread_count):
        if margin_megabytes % 2:
            Ridge().fit(*make_dense(2000, 100))  # starts the pool ahead of the limit
        with open("/proc/self/statm") as statm:
            limit = int(statm.read().split()[0]) * resource.getpagesize() + margin_megabytes * 2**20
        resource.setrlimit(resource.RLIMIT_AS, (limit, limit))
        try:
            {job}
            exit_code = 0
        except MemoryError:
            exit_code = 100
        np.testing.assert_allclose(LinearRegression().fit([[0], [1]], [0, 2]).coef_, [2])
        return exit_code

exit_codes = []
for thread_count, margin_megabytes in {cases}:
    if (process_id := os.fork()) == 0:
        os._exit(run_job(thread_count, margin_megabytes))
    exit_codes.append(os.waitstatus_to_exitcode(os.waitpid(process_id, 0)[1]))
print(json.dumps(exit_codes))
"""
MEMORY_ERROR_EXIT_CODE = 100

JOBS = {
    "sparse lasso": ("make_sparse(5000, 20_000, 40)", "LassoCV(eps=0.5, alphas=10).fit(X, y)"),
    "sparse ridge": ("make_sparse(5000, 400_000, 10)", "Ridge().fit(X, y)"),
    "tall weighted ridge": ("make_sparse(2_000_000, 20, 1)", "RidgeCV(cv=3).fit(X, y, abs(y))"),
    "ridge path": ("make_dense(20, 30_000)", "fit_path(X, y, l1_ratio=0, alphas=100)"),
    "leave-one-out": ("make_dense(400, 2000)", "RidgeCV(standardize=True).fit(X, y)"),
}


@pytest.mark.parametrize(("data", "job"), JOBS.values(), ids=JOBS)
def test_job_succeeds_or_raises_memory_error(data, job):
    cases = [(1, 4), (4, 5), (4, 20), (1, 30), (4, 35), (4, 50), (2, 91), (4, 2000)]
    exit_codes = json.loads(run_python(PROGRAM.format(data=data, job=job, cases=cases)))
    assert set(exit_codes) <= {0, MEMORY_ERROR_EXIT_CODE}
    assert exit_codes[-1] == 0
