"""Python threads can share inputs and fitted models. Without a GIL, their calls overlap at every point."""

import sysconfig
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
from numpy.testing import assert_array_equal
from sample_tables import make_table
from sklearn.base import clone
from subprocesses import TIMEOUT_SECONDS, run_python

import riata

THREAD_COUNT = 4
IS_FREE_THREADED = bool(sysconfig.get_config_var("Py_GIL_DISABLED"))
CALL_COUNT = 25 if IS_FREE_THREADED else 2


@pytest.mark.skipif(not IS_FREE_THREADED, reason="needs free-threaded CPython")
def test_import_leaves_gil_disabled():
    assert run_python("import sys, riata; print(sys._is_gil_enabled())", PYTHON_GIL="") == "False\n"


def assert_concurrent_calls_match_serial_call(compute_result):
    barrier = threading.Barrier(THREAD_COUNT, timeout=TIMEOUT_SECONDS)

    def call_repeatedly(_):
        barrier.wait()
        return [compute_result() for _ in range(CALL_COUNT)]

    with ThreadPoolExecutor(THREAD_COUNT) as pool:
        results = list(pool.map(call_repeatedly, range(THREAD_COUNT)))
    expected = compute_result()
    assert_array_equal(results, [[expected] * CALL_COUNT] * THREAD_COUNT)


@pytest.mark.parametrize(
    "model", [riata.LassoCV(alphas=5, cv=3), riata.RidgeCV(), riata.LogisticRegression()], ids=repr
)
def test_threads_share_table_and_fitted_model(model):
    X, signal = make_table()
    y = signal > 0
    assert_concurrent_calls_match_serial_call(lambda: clone(model).fit(X, y).coef_)
    fitted = clone(model).fit(X, y)
    assert_concurrent_calls_match_serial_call(lambda: fitted.predict(X))


def test_threads_share_moments():
    moments = riata.Moments.from_data(*make_table())
    assert_concurrent_calls_match_serial_call(lambda: riata.Lasso(0.01).fit_moments(moments + moments).coef_)
