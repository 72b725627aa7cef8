"""A job that exceeds the memory limit raises an error with its size, and the process remains usable."""

import json
import re
import sys
from pathlib import Path

import pytest
from subprocesses import run_python

import riata
from riata._runtime import memory

# Each would need many times the 1 GB that the process has left.
OVERSIZED_JOBS = {
    "moments": "Moments.from_data(*make_windows(10, 100_000))",
    "sparse moments": "Moments.from_data(*make_sparse(1000, 1_000_000))",
    "partial fit": "Lasso().partial_fit(*make_windows(10, 100_000))",
    "fold moments": "LassoCV(cv=1000).fit_batches([make_windows(2000, 2000)])",
    "leave-one-out": "RidgeCV().fit(*make_windows(60_000, 60_000))",
    "sparse leave-one-out": "RidgeCV().fit(*make_sparse(200_000, 200_000))",
    "stored residuals": "RidgeCV(np.arange(1, 5000), store_cv_results=True).fit(*make_windows(500_000, 2))",
    "alphas": "LassoCV(alphas=10**12).fit(*make_windows(50, 5))",
    "path": "fit_path(*make_windows(50, 5), alphas=10**9)",
    "dense path": "lasso_path(*make_sparse(100, 2_000_000), alphas=1000)",
    "ridge path": "fit_path(*make_windows(20, 200_000), l1_ratio=0, alphas=10_000)",
    "targets": "Ridge().fit(make_windows(5, 100_000)[0], make_windows(5, 100_000)[0])",
    "predictions": "Ridge().fit(np.eye(2), np.ones((2, 1000))).predict(make_windows(2_000_000, 2)[0])",
}

PROGRAM = """
import json, resource
import numpy as np, scipy.sparse
from numpy.lib.stride_tricks import sliding_window_view
from riata import *

rng = np.random.default_rng(0)

def make_windows(n, p):
    return sliding_window_view(rng.normal(size=n + p - 1), p), rng.normal(size=n)

def make_sparse(n, p):
    coordinates = rng.integers(n, size=5 * n), rng.integers(p, size=5 * n)
    return scipy.sparse.csr_array((rng.normal(size=5 * n), coordinates), (n, p)), rng.normal(size=n)

with open("/proc/self/statm") as statm:
    limit = int(statm.read().split()[0]) * resource.getpagesize() + 2**30
resource.setrlimit(resource.RLIMIT_AS, (limit, limit))
messages = {{}}
with config(threads=2):
    for name, job in {jobs!r}.items():
        try:
            eval(job)
        except (MemoryError, ValueError) as error:
            messages[name] = str(error)
    X, y = make_windows(200_000, 30)
    messages["afterwards"] = LassoCV().fit(X, X[:, 0]).coef_[0]
print(json.dumps(messages))
"""


@pytest.fixture(scope="module")
def messages():
    if sys.platform != "linux":
        pytest.skip("only Linux enforces RLIMIT_AS")
    return json.loads(run_python(PROGRAM.format(jobs=OVERSIZED_JOBS)))


@pytest.mark.parametrize("job", OVERSIZED_JOBS)
def test_error_message_gives_required_size(messages, job):
    assert re.search(r"\d [GTP]i?B|\d x \d+ matrix|\d fits", messages[job])


def test_job_within_limit_succeeds_after_failures(messages):
    assert messages["afterwards"] == pytest.approx(1, abs=0.01)


MB = 1_000_000


def make_monitor(directory, membership, files):
    for name, text in files.items():
        (directory / name).parent.mkdir(parents=True, exist_ok=True)
        (directory / name).write_text(f"{text}\n")
    cgroups = list(memory.find_cgroups(membership, directory))
    return memory.MemoryMonitor(8000 * MB, cgroups, directory / "meminfo")


@pytest.mark.parametrize(
    ("membership", "files", "expected"),
    [
        (
            "0::/pod/box",
            {
                "pod/box/memory.max": "max",
                "pod/box/memory.current": 50 * MB,
                "pod/memory.max": 500 * MB,
                "pod/memory.current": 200 * MB,
            },
            300,
        ),
        (
            "0::/",
            {
                "memory.max": 700 * MB,
                "memory.current": 690 * MB,
                "memory.stat": f"file {400 * MB}\nshmem {100 * MB}\ninactive_file {200 * MB}\n"
                f"active_file {100 * MB}\nslab_reclaimable {5 * MB}",
            },
            315,
        ),
        (
            "5:cpu:/a\n4:memory:/docker/1f",
            {
                "memory/memory.limit_in_bytes": 900 * MB,
                "memory/memory.usage_in_bytes": 600 * MB,
                "memory/memory.stat": f"active_file 0\ntotal_inactive_file {40 * MB}\ntotal_active_file {MB}",
            },
            341,
        ),
        ("0::/", {"memory.max": 700 * MB, "memory.current": 701 * MB}, 16),
        ("", {"meminfo": "MemFree: 5 kB\nMemAvailable:   750000 kB\nSwapFree:  250000 kB"}, 1024),
        ("", {}, 8000),
    ],
    ids=["v2 parent", "v2 page cache", "v1 page cache", "full", "machine", "none"],
)
def test_available_memory_excludes_what_is_in_use(tmp_path, membership, files, expected):
    assert make_monitor(tmp_path, membership, files).get_available_bytes() == expected * MB


def test_job_is_rejected_when_container_memory_is_exhausted(tmp_path, monkeypatch, rng):
    monitor = make_monitor(tmp_path, "0::/", {"memory.max": 1000 * MB, "memory.current": 100 * MB})
    monkeypatch.setattr(memory, "_MONITOR", monitor)
    monkeypatch.setattr(memory, "monotonic", lambda: 0.0)
    X, y = rng.normal(size=(3, 1500)), rng.normal(size=3)
    assert riata.Moments.from_data(X, y).n_rows == 3

    (tmp_path / "memory.current").write_text(f"{995 * MB}")
    assert monitor.get_available_bytes() == 900 * MB, "a recent measurement is reused"
    monkeypatch.setattr(memory, "monotonic", lambda: memory.MAX_MEASUREMENT_AGE_SECONDS)
    with pytest.raises(MemoryError):
        riata.Moments.from_data(X, y)
    assert riata.Lasso().fit(X[:, :5], y).n_features_in_ == 5


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
@pytest.mark.parametrize(("name", "field"), [("RLIMIT_AS", 0), ("RLIMIT_DATA", 5)])
def test_resource_limit_counts_what_process_has_mapped(monkeypatch, name, field):
    resource = memory.resource
    limit = int(Path("/proc/self/statm").read_text().split()[field]) * resource.getpagesize() + 100 * MB
    limits = {getattr(resource, name): limit}
    monkeypatch.setattr(resource, "getrlimit", lambda kind: (limits.get(kind, resource.RLIM_INFINITY),) * 2)
    assert memory.get_memory_limit() == pytest.approx(100 * MB, rel=0.1)
