"""Serves timings of one Python library: ``python -m harness.worker LIBRARY``.

It imports the library and loads a case once, then forks for each request. So every timing has its own
process, which the timeout can terminate, and none includes imports. ``glmnet.R`` implements the same
protocol: a first line with the version, then "done", "timeout" or an error message after each request.
"done" is followed by the names of the optional methods that ran, if the runner reports them.
"""

import gc
import importlib
import os
import pickle
import re
import resource
import signal
import sys
import time
import traceback
import warnings
from contextlib import suppress
from dataclasses import replace
from functools import partial
from pathlib import Path

from .cases import Inputs
from .measurements import write_measurement


def _read_memory_bytes(field):
    return 1024 * int(re.search(rf"{field}:\s+(\d+)", Path("/proc/self/status").read_text())[1])


def _read_cpu_seconds():
    """`time.process_time` advances only at scheduler ticks while a CPU timer is set."""
    usage = resource.getrusage(resource.RUSAGE_SELF)
    return usage.ru_utime + usage.ru_stime


def _time_call(call, clock):
    start = clock()
    result = call()
    return clock() - start, result


def _measure_call(call, policy, timeout, use_cpu_time):
    """Returns the best time, and the peak extra memory and the result of the first call."""
    clock = _read_cpu_seconds if use_cpu_time else time.perf_counter
    timer = signal.ITIMER_PROF if use_cpu_time else signal.ITIMER_REAL
    Path("/proc/self/clear_refs").write_text("5")  # resets the peak resident size
    initial_bytes = _read_memory_bytes("VmRSS")
    signal.setitimer(timer, timeout)  # the unhandled signal terminates compiled code too
    total_seconds, result = _time_call(call, clock)
    signal.setitimer(timer, 0)
    extra_bytes = _read_memory_bytes("VmHWM") - initial_bytes
    times = [total_seconds]
    while total_seconds < policy.min_seconds or (
        len(times) < policy.call_count and total_seconds < policy.max_seconds
    ):
        times.append(_time_call(call, clock)[0])
        total_seconds += times[-1]
    return min(times), extra_bytes, result


def _handle_request(runner, inputs, request):
    case = request["case"]
    if request["is_reference"]:
        case = replace(case, operation="path", source=None) if case.selects_alpha else case
        if case.dataset.dtype != "float64":
            inputs = replace(inputs, X=inputs.X.astype(float), y=inputs.y.astype(float))
    timed = runner.prepare_call(case, inputs, request["options"], request["tol"])
    seconds, extra_bytes, result = _measure_call(
        timed.call, request["policy"], request["timeout"], request["use_cpu_time"]
    )
    write_measurement(request["output_path"], seconds, extra_bytes, timed.extract_solution(result))
    return timed.list_used_methods()


def _import_data_libraries(case):
    """Imports them before the fork, so that each request need not."""
    if case.frame_library or case.dataset.layout == "table":
        with suppress(ImportError):  # adelie's environment needs no frames
            importlib.import_module(case.frame_library or "pandas")
    if case.source == "dask":
        importlib.import_module("dask.array")


def _run_in_child(action, replies):
    if (child := os.fork()) == 0:
        try:
            print("done", *action(), file=replies)
        except BaseException as error:
            traceback.print_exc()
            print(f"{type(error).__name__}: {error}".splitlines()[0], file=replies)
        finally:
            os._exit(0)
    if code := os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]):
        print("timeout" if -code in (signal.SIGALRM, signal.SIGPROF) else f"exit code {code}", file=replies)


def serve_requests(library):
    replies = os.fdopen(os.dup(1), "w", buffering=1)
    os.dup2(2, 1)  # keeps a library's output out of the replies
    runner = importlib.import_module(f".runners.{library}", __package__)
    if library != "riata":
        warnings.simplefilter("ignore")  # competitors run at loose tolerances on purpose
    # The only other threads are the allocators' of Arrow and polars, which are safe across a fork.
    warnings.filterwarnings("ignore", ".*use of fork", DeprecationWarning)
    print(runner.VERSION, file=replies)
    case = inputs = None
    for line in sys.stdin:
        request = pickle.loads(bytes.fromhex(line))
        if request["case"] != case:
            case, inputs = request["case"], None  # frees the previous arrays first
            inputs = Inputs.load(case)
            _import_data_libraries(case)
            gc.freeze()  # a collection in the child would copy every page that holds an object
        _run_in_child(partial(_handle_request, runner, inputs, request), replies)


if __name__ == "__main__":
    serve_requests(sys.argv[1])
