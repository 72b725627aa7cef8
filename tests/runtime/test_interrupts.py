"""SIGINT stops a fit and leaves the model unchanged.

Each job takes far longer than the timeout of ``run_python``, so one that ignores the signal fails.
"""

import signal

import pytest
from subprocesses import run_python

PROGRAM = """
import itertools, os, pickle, signal, threading
import numpy as np, scipy.sparse
from numpy.lib.stride_tricks import sliding_window_view
from sample_data import make_drifting_data
from riata import *

rng = np.random.default_rng(0)

def make_windows(n, p):
    "A huge X that takes little memory."
    return sliding_window_view(rng.normal(size=n + p - 1), p), rng.normal(size=n)

def make_sparse(n, p, count):
    coordinates = rng.integers(n, size=count), rng.integers(p, size=count)
    return scipy.sparse.csc_array((rng.normal(size=count), coordinates), (n, p)), rng.normal(size=n)

small_data = make_drifting_data()
model = {model}.fit(*small_data)
before = pickle.dumps(model)
arguments = {arguments}
signal.signal(signal.SIGINT, signal.default_int_handler)
threading.Timer(0.3, os.kill, (os.getpid(), signal.SIGINT)).start()
try:
    with config(threads=2):
        model.{method}(*arguments)
except KeyboardInterrupt:
    print("interrupted")
print(pickle.dumps(model) == before, pickle.dumps(model.fit(*small_data)) == before)
"""

JOBS = {
    "tall": ("Ridge()", "fit", "make_windows(10_000_000, 3000)"),
    "wide": ("LassoCV(cv=20)", "fit", "make_windows(5000, 1_000_000)"),
    "sparse": ("LassoCV(cv=20, eps=1e-5)", "fit", "make_sparse(100_000, 200_000, 2_000_000)"),
    "glm": ("TweedieRegressorCV(alphas=5)", "fit", "make_windows(10_000_000, 3000)"),
    "stream": ("Lasso()", "fit_batches", "[itertools.repeat(make_drifting_data(50_000))]"),
}


@pytest.mark.skipif(not hasattr(signal, "SIGKILL"), reason="needs POSIX signals")
@pytest.mark.parametrize(("model", "method", "arguments"), JOBS.values(), ids=JOBS)
def test_interrupted_model_keeps_its_state_and_fits_again(model, method, arguments):
    output = run_python(PROGRAM.format(model=model, method=method, arguments=arguments))
    assert output.split() == ["interrupted", "True", "True"]
