"""The machine's read bandwidth and matrix-product rate, and the roofline bound that they imply."""

import json
import platform
import re
import subprocess
import sys
import timeit
from pathlib import Path

import numpy as np

from .cases import CACHE_DIRECTORY
from .solvers import CORE_COUNT
from .worker_pool import BENCHES_DIRECTORY, ENVIRONMENT

_RATES_PATH = CACHE_DIRECTORY / "machine.json"


def describe_machine():
    match = re.search(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    return {"cpu": match[1] if match else platform.machine(), "core_count": CORE_COUNT}


def load_peak_rates(remeasure):
    """Returns the highest rates on record, since a measurement on a busy machine would weaken the bound."""
    rates = json.loads(_RATES_PATH.read_text()) if _RATES_PATH.exists() else {}
    if remeasure or not rates:
        command = [sys.executable, "-m", __name__]  # OpenBLAS selects its kernel when the process starts
        measured = json.loads(subprocess.check_output(command, cwd=BENCHES_DIRECTORY, env=ENVIRONMENT))
        rates = {name: max(rate, rates.get(name, 0)) for name, rate in measured.items()}
        CACHE_DIRECTORY.mkdir(parents=True, exist_ok=True)
        _RATES_PATH.write_text(json.dumps(rates))
    return rates


def compute_roofline_seconds(rates, case, shape):
    """Returns the longer of one read of X and ``n p^2`` flops, or None if the Gram matrix is not needed."""
    n, p = shape
    is_tall = p <= 500 and n >= 10 * p and n * p >= 1_000_000
    needs_gram = not (case.dataset.is_glm or case.operation == "predict_row")
    if not (is_tall and needs_gram and case.dataset.layout in ("C", "F")):
        return None
    byte_count = n * p * np.dtype(case.dataset.dtype).itemsize
    return max(byte_count / rates["bytes_per_second"], n * p**2 / rates["flops"])


def _measure_best_seconds(call):
    return min(timeit.repeat(call, number=1, repeat=7))


def _measure_rates():
    tall = np.ones((100_000, 1000))  # far larger than any cache
    halves, square = tall.reshape(2, -1), np.ones((2400, 2400))
    read_calls = lambda: halves[0] @ halves[1], lambda: tall @ tall[0]
    return {
        "bytes_per_second": tall.nbytes / min(map(_measure_best_seconds, read_calls)),
        "flops": 2 * len(square) ** 3 / _measure_best_seconds(lambda: square @ square),
    }


if __name__ == "__main__":
    print(json.dumps(_measure_rates()))
