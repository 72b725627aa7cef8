"""Starts one worker process for each library, in the environment that has it, and requests timings."""

import math
import os
import pickle
import subprocess
import sys
import tempfile
from contextlib import ExitStack
from pathlib import Path

import numpy as np

from .cases import CACHE_DIRECTORY
from .measurements import read_measurement

BENCHES_DIRECTORY = Path(__file__).resolve().parents[1]
# These two pin OpenBLAS to one kernel, which may not be the machine's fastest.
ENVIRONMENT = {k: v for k, v in os.environ.items() if k not in ("OPENBLAS_CORETYPE", "OPENBLAS_L2_SIZE")}
_SINGLE_THREAD_ENVIRONMENT = dict.fromkeys(
    ["OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS"], "1"
)


class SolverError(Exception):
    """The solver is not installed, failed, or exceeded the timeout."""


class SolverTimeoutError(SolverError):
    pass


def _build_command(solver):
    if solver.library == "glmnet":
        heap_options = ["--min-vsize=256M", "--min-nsize=5M"]  # or R's first calls mostly collect garbage
        return [os.environ.get("RIATA_BENCH_RSCRIPT", "Rscript"), *heap_options, "harness/runners/glmnet.R"]
    arguments = ["-m", "harness.worker", solver.library]
    if solver.interpreter:  # -E ignores PYTHONPATH, which could select this process's build of the library
        return [solver.interpreter, "-E", *arguments]
    return [sys.executable, *arguments]


def _encode_request_for_r(request, shape):
    case = request["case"]
    lower, upper = case.bounds or (-math.inf, math.inf)
    fields = {
        "case_directory": case.directory,
        "data_directory": case.data_directory,
        "layout": case.dataset.layout,
        "family": case.dataset.family,
        "row_count": shape[0],
        "column_count": shape[1],
        "l1_ratio": case.effective_l1_ratio,
        "lower": lower,
        "upper": upper,
        "is_cv": case.operation == "cv",
        "has_weights": case.has_weights,
        "standardize": case.standardize,
    }
    fields |= {name: request[name] for name in ("tol", "timeout", "is_reference", "output_path")}
    return "\t".join(f"{name}={value}" for name, value in (fields | request["policy"]._asdict()).items())


def _prefault_memory(case):
    """Touches enough pages for a competitor's copies of X.

    A virtual machine may return free pages to its host, and then faults them in 30 times more slowly.
    """
    stored_bytes = sum(path.stat().st_size for path in case.data_directory.iterdir())
    np.ones(2 * stored_bytes + min(4 * stored_bytes, 100_000_000), np.uint8)


class WorkerPool(ExitStack):
    """Workers start on first use and exit with the pool. Only one runs at a time.

    With ``use_cpu_time``, Python workers run on one thread and measure CPU time instead of wall time.
    """

    def __init__(self, use_cpu_time=False):
        super().__init__()
        self.use_cpu_time = use_cpu_time
        self.versions = {}  # by worker name; None for a library that is not installed
        self._workers = {}
        self._output_path = Path(self.enter_context(tempfile.TemporaryDirectory())) / "measurement"

    def is_installed(self, solver):
        if solver.worker_name not in self.versions:
            self.versions[solver.worker_name] = self._start_worker(solver)
        return self.versions[solver.worker_name] is not None

    def _start_worker(self, solver):
        """Returns the library's version, or None if the worker did not start."""
        CACHE_DIRECTORY.mkdir(parents=True, exist_ok=True)
        log_path = CACHE_DIRECTORY / f"{solver.library}.log"
        try:
            worker = subprocess.Popen(
                _build_command(solver),
                cwd=BENCHES_DIRECTORY,
                env=ENVIRONMENT | (_SINGLE_THREAD_ENVIRONMENT if self.use_cpu_time else {}),
                text=True,
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=None if solver.library == "riata" else self.enter_context(log_path.open("w")),
            )
        except FileNotFoundError:
            return None
        self._workers[solver.worker_name] = self.enter_context(worker)
        return worker.stdout.readline().strip() or None

    def measure_solver(self, case, shape, solver, tol, policy, timeout, is_reference=False):
        """Returns the seconds, the peak extra bytes, the ``Solution`` and the optional methods that ran.

        A reference run uses float64 data. For cross-validation it returns the whole path on all rows.
        """
        if not self.is_installed(solver):
            raise SolverError("not installed")
        request = {
            "case": case,
            "options": solver.options,
            "tol": tol,
            "policy": policy,
            "timeout": timeout,
            "is_reference": is_reference,
            "use_cpu_time": self.use_cpu_time,
            "output_path": str(self._output_path),
        }
        line = (
            _encode_request_for_r(request, shape)
            if solver.library == "glmnet"
            else pickle.dumps(request).hex()
        )
        if solver.library != "riata":
            _prefault_memory(case)
        worker = self._workers[solver.worker_name]
        print(line, file=worker.stdin, flush=True)
        reply = worker.stdout.readline().strip()
        if reply == "timeout":
            raise SolverTimeoutError(reply)
        status, *used_methods = reply.split(" ")
        if status != "done":
            raise SolverError(reply or "the worker exited")
        return *read_measurement(self._output_path, shape[1]), used_methods
