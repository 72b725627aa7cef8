"""Thread limits are honored, and results are independent of threads and forks."""

import os
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import scipy.sparse
import threadpoolctl
from sample_data import make_drifting_data, make_integer_weights, split_into_batches
from sklearn.base import clone
from sklearn.model_selection import KFold, TimeSeriesSplit
from sklearn.utils.parallel import Parallel, delayed
from subprocesses import TIMEOUT_SECONDS, run_python

import riata
from riata import ElasticNet, ElasticNetCV, Lasso, LassoCV, Ridge, RidgeCV
from riata._riata import available_threads
from riata._runtime.config import get_thread_limit


def make_sparse_data(n, p, density):
    rng = np.random.default_rng(0)
    count = int(n * p * density)
    coordinates = rng.integers(n, size=count), rng.integers(p, size=count)
    X = scipy.sparse.csr_array((rng.normal(size=count), coordinates), (n, p))
    return X, X[:, :30] @ rng.normal(size=30) + 0.1 * rng.normal(size=n)


def make_collinear_sparse_data():
    """Its folds need iterative refinement, in which each multiplies by X and by its transpose."""
    X, y = make_sparse_data(20_000, 40, 0.2)
    near_copy = X[:, :1] + 1e-6 * X[:, 35:36].multiply(X[:, 36:37])
    return scipy.sparse.hstack([X, near_copy], format="csr"), y


# Each data set is large enough to be processed in parallel.
DATA_GENERATORS = {
    "tall": lambda: make_drifting_data(100_000, 30),
    "tall-targets": lambda: make_drifting_data(60_000, 30, target_count=3),
    "many-columns": lambda: make_drifting_data(3000, 700),
    "wide": lambda: make_drifting_data(150, 8000),
    "sparse-tall": lambda: make_sparse_data(100_000, 200, 0.03),
    "sparse-collinear": make_collinear_sparse_data,
    "sparse-wide": lambda: make_sparse_data(6000, 30_000, 0.002),
}
CASES = [
    ("tall", Lasso(0.01, standardize=True)),
    ("tall", Ridge()),
    ("tall", riata.LinearRegression()),
    ("tall", ElasticNetCV(l1_ratio=[0.5, 1], cv=KFold(7, shuffle=True, random_state=0))),
    ("tall", LassoCV(cv=TimeSeriesSplit(3))),
    ("tall", RidgeCV()),
    ("tall", RidgeCV(cv=5)),
    ("tall-targets", Lasso(0.01)),
    ("tall-targets", riata.MultiTaskLassoCV(alphas=10)),
    ("many-columns", Lasso(1.0)),
    ("many-columns", Ridge()),
    ("wide", ElasticNet(2.0)),
    ("wide", LassoCV(alphas=15, eps=0.05)),
    ("wide", Ridge()),
    ("wide", RidgeCV()),
    ("sparse-tall", LassoCV(alphas=10)),
    ("sparse-tall", Ridge()),
    ("sparse-collinear", LassoCV(alphas=[1e-2, 1e-9, 1e-12])),
    ("sparse-wide", Lasso(1e-4)),
    ("sparse-wide", LassoCV(alphas=8, eps=0.05, cv=3)),
    ("sparse-wide", Ridge(10.0)),
]


def get_attribute_bytes(model):
    numeric_types = np.ndarray | np.number | float
    return {name: np.asarray(v).tobytes() for name, v in vars(model).items() if isinstance(v, numeric_types)}


def assert_independent_of_thread_count(run_fit):
    results = []
    for thread_count in 1, 2, 5:
        with riata.config(threads=thread_count):
            results.append(run_fit())
    for result in results[1:]:
        assert [name for name in result if result[name] != results[0][name]] == []


@pytest.mark.parametrize(("data", "model"), CASES, ids=[f"{d}-{type(m).__name__}" for d, m in CASES])
def test_result_is_bitwise_independent_of_thread_count(data, model):
    X, y = DATA_GENERATORS[data]()
    w = make_integer_weights(len(y))

    def run_fit():
        fitted = clone(model).fit(X, y, sample_weight=w)
        return {**get_attribute_bytes(fitted), "predictions": fitted.predict(X).tobytes()}

    assert_independent_of_thread_count(run_fit)


def test_stream_result_is_bitwise_independent_of_thread_count():
    batches = split_into_batches(*DATA_GENERATORS["tall"](), boundaries=[60_000])
    assert_independent_of_thread_count(lambda: get_attribute_bytes(LassoCV().fit_batches(batches)))


def test_fits_from_several_python_threads():
    X, y = DATA_GENERATORS["tall"]()

    def fit(job_index):
        with riata.config(threads=1 + job_index % 3):
            return get_attribute_bytes(
                clone([Lasso(0.01), LassoCV(), Ridge(), RidgeCV()][job_index % 4]).fit(X, y + job_index)
            )

    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(fit, range(12))) == [fit(job_index) for job_index in range(12)]


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
def test_forked_children_fit_even_while_parent_is_fitting():
    statuses = run_python(f"""
        import os, signal, threading
        import riata
        from sample_data import make_drifting_data

        X, y = make_drifting_data(100_000, 20)

        def fit():
            with riata.config(threads=3):
                return riata.LassoCV().fit(X, y).coef_.tobytes()

        def keep_fitting():
            while not stop.is_set():
                fit()

        expected, stop = fit(), threading.Event()
        fitting_thread = threading.Thread(target=keep_fitting)
        for child in range(6):
            if child == 1:
                fitting_thread.start()
            if (pid := os.fork()) == 0:
                signal.alarm({TIMEOUT_SECONDS // 8})
                os._exit(fit() != expected)
            print(os.waitpid(pid, 0)[1])
        stop.set()
    """)
    assert statuses.split() == ["0"] * 6


def test_config_nests_and_restores():
    outer_limit = get_thread_limit()
    with riata.config(threads=7):
        with riata.config(progress=False):
            assert get_thread_limit() == 7
        with pytest.raises(KeyError), riata.config(threads=3):
            raise KeyError
        assert get_thread_limit() == 7
    assert get_thread_limit() == outer_limit


def test_config_is_thread_local():
    barrier = threading.Barrier(3, timeout=TIMEOUT_SECONDS)

    def get_limit_in_context(thread_count):
        with riata.config(threads=thread_count):
            barrier.wait()
            return get_thread_limit()

    with ThreadPoolExecutor(3) as pool:
        assert list(pool.map(get_limit_in_context, [3, 4, 5])) == [3, 4, 5]


@pytest.mark.parametrize("thread_count", [0, -1, 1.5, "2", True])
def test_invalid_thread_count_is_rejected(thread_count):
    with pytest.raises(ValueError, match="threads must be"), riata.config(threads=thread_count):
        pass


def test_n_jobs_only_lowers_limit():
    with riata.config(threads=4):
        assert [get_thread_limit(n) for n in (None, 2, 9, -1, -2, -9)] == [4, 2, 4, 4, 3, 1]


def test_threadpoolctl_gets_and_sets_limit():
    outer_limit = get_thread_limit()
    with threadpoolctl.threadpool_limits(1):
        (info,) = [pool for pool in threadpoolctl.threadpool_info() if pool["user_api"] == "riata"]
        assert info["num_threads"] == get_thread_limit() == 1
    assert get_thread_limit() == outer_limit


@pytest.mark.parametrize(("value", "expected"), [("1,4", 1), ("many", available_threads())])
def test_omp_num_threads(value, expected):
    code = "from riata._runtime.config import get_thread_limit; print(get_thread_limit())"
    assert int(run_python(code, OMP_NUM_THREADS=value)) == expected


def test_joblib_workers_share_cores(monkeypatch):
    monkeypatch.delenv("OMP_NUM_THREADS", raising=False)
    limits = Parallel(n_jobs=2)(delayed(get_thread_limit)() for _ in range(2))
    assert max(limits) <= max(1, available_threads() // 2)


@pytest.mark.skipif(sys.platform != "linux", reason="counts threads in /proc")
def test_limit_of_one_starts_no_thread():
    output = run_python("""
        import os
        import riata, threadpoolctl
        from sample_data import make_drifting_data

        X, y = make_drifting_data(200_000, 20)
        before = len(os.listdir("/proc/self/task"))
        riata.LassoCV(n_jobs=1).fit(X, y)
        with threadpoolctl.threadpool_limits(1):
            riata.Ridge().fit(X, y).predict(X)
        print(len(os.listdir("/proc/self/task")) - before)
        with riata.config(threads=3):
            riata.Ridge().fit(X, y)
        print(len(os.listdir("/proc/self/task")) - before)
    """)
    limited_count, unlimited_count = map(int, output.split())
    assert limited_count == 0
    assert 2 <= unlimited_count <= 3


@pytest.mark.parametrize("delay_seconds", [0.02, 0.05, 0.11, 0.23])
def test_interpreter_exits_cleanly_while_daemon_thread_is_fitting(delay_seconds):
    program = f"""
        import threading, time
        import numpy as np
        import riata

        X = np.random.default_rng(0).normal(size=(300, 200))
        has_started = threading.Event()

        def fit_forever():
            with riata.config(threads=4):
                while True:
                    has_started.set()
                    riata.ElasticNetCV(alphas=3, cv=50, standardize=True).fit(X, X[:, 0] + X[:, 1])

        for _ in range(3):
            threading.Thread(target=fit_forever, daemon=True).start()
        has_started.wait()
        time.sleep({delay_seconds})
        print("exiting")
    """
    assert run_python(program) == "exiting\n"
