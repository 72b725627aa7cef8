"""The speed-up of each case from a second thread, and its projected speed-up on more cores.

The projection schedules the tasks of a one-thread run, with their CPU times, on the given number of cores. It
ignores memory bandwidth, caches and the cost of waking a thread.
"""

import argparse
import heapq
import itertools
import math
import re
import time
from collections import Counter, deque
from dataclasses import dataclass, field

import headline_suite
from harness.cli import select_cases
from repeat_case import CASES, load_case

import riata
from riata._riata import override_methods, take_task_trace

MIN_CALL_COUNT = 3
MIN_SECONDS_PER_TIMING = 0.15


@dataclass
class Region:
    """Tasks that may run in parallel. A task is a list of steps, each a duration in seconds or a `Region`."""

    label: str
    tasks: list = field(default_factory=list)


def build_task(events, total_seconds):
    """Returns the task of a whole call. The time outside all recorded tasks is serial."""
    root = []
    stack, previous_seconds = [root], None
    for label, seconds in events:
        current = stack[-1]
        if len(stack) > 1:
            # The time of a region between its tasks belongs to the enclosing task.
            steps = stack[-2] if isinstance(current, Region) else current
            steps.append(seconds - previous_seconds)
            total_seconds -= steps[-1]
        previous_seconds = seconds
        if label is None:
            stack.pop()
        elif isinstance(current, Region):
            current.tasks.append([])
            stack.append(current.tasks[-1])
        else:
            current.append(Region(label))
            stack.append(current[-1])
    return [total_seconds, *root]


def schedule_task(root, core_count):
    """Returns the duration of ``root`` if each idle core takes the task that has been ready the longest."""
    # A running task is an iterator over its steps, and the join that waits for it: [pending count, task].
    ready, running, order, now = deque([(iter(root), None)]), [], itertools.count(), 0.0
    while ready or running:
        if not ready or len(running) >= core_count:
            now, _, task = heapq.heappop(running)
        else:
            task = ready.popleft()
        steps, join = task
        match next(steps, None):
            case None if join:
                join[0] -= 1
                if join[0] == 0:
                    ready.appendleft(join[1])
            case Region(tasks=[]):
                ready.appendleft(task)
            case Region(tasks=tasks):
                join = [len(tasks), task]
                ready.extend((iter(steps), join) for steps in tasks)
            case float(seconds):
                heapq.heappush(running, (now + seconds, next(order), task))
    return now


def iterate_outer_steps(task):
    """Yields the serial durations of ``task``, and its outermost regions of several tasks."""
    for step in task:
        if isinstance(step, Region) and len(step.tasks) == 1:
            yield from iterate_outer_steps(step.tasks[0])
        elif not isinstance(step, Region) or step.tasks:
            yield step


def count_tasks(task):
    """Returns the number of innermost tasks in regions of several."""
    regions = (step for step in iterate_outer_steps(task) if isinstance(step, Region))
    return sum(max(count_tasks(subtask), 1) for region in regions for subtask in region.tasks)


def trace_call(call, core_count):
    """Returns the task of the fastest of a few one-thread calls, with the work split for ``core_count``."""
    traces = []
    with riata.config(threads=1):
        for _ in range(MIN_CALL_COUNT):
            override_methods(traced_thread_count=core_count)
            start = time.thread_time()
            call()
            traces.append((time.thread_time() - start, take_task_trace()))
    override_methods()
    total_seconds, events = min(traces, key=lambda trace: trace[0])
    return build_task(events, total_seconds)


def measure_wall_times(call):
    """Returns the best times on one thread and on two. The calls alternate, to see the same load."""
    times = {1: [], 2: []}
    while len(times[2]) < MIN_CALL_COUNT or sum(times[2]) < MIN_SECONDS_PER_TIMING:
        for thread_count, samples in times.items():
            with riata.config(threads=thread_count):
                start = time.perf_counter()
                call()
                samples.append(time.perf_counter() - start)
    return min(times[1]), min(times[2])


def print_bottlenecks(task, core_count):
    """Prints the regions and serial sections that take the longest on ``core_count`` cores."""
    projected, one_thread, counts = Counter(), Counter(), Counter()
    serial_seconds = 0.0
    for step in [*iterate_outer_steps(task), Region("the end")]:
        if not isinstance(step, Region):
            serial_seconds += step
            continue
        name = " ".join(re.findall(r"(\w+)(?:<[^{]*?>)?::\{\{closure", step.label)) or step.label
        for key, steps in (f"serial, before {name}", [serial_seconds]), (name, [step]):
            projected[key] += schedule_task(steps, core_count)
            one_thread[key] += schedule_task(steps, 1)
            counts[key] += 1
        serial_seconds = 0.0
    for key, seconds in projected.most_common(10):
        print(f"    {seconds * 1e3:7.2f} ms of {one_thread[key] * 1e3:7.2f} ms, {counts[key]:4} x {key}")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("patterns", nargs="*", metavar="CASE", help="of any suite; default: the main headline cases")
    add("--cores", type=int, default=16, help="of the projection; default: %(default)s")
    add("--projection-only", action="store_true", help="measure no wall time, as on a busy machine")
    add("--bottlenecks", action="store_true", help="list the longest sections of each projection")
    arguments = parser.parse_args()
    if arguments.cores < 1:
        parser.error(f"--cores must be >= 1; got {arguments.cores}")
    patterns = arguments.patterns or [case.name for case in headline_suite.MAIN_CASES]
    print(
        "| Case | One thread | Serial fraction | Tasks | 2 threads, measured "
        f"| {arguments.cores} cores, projected |\n|---|--:|--:|--:|--:|--:|"
    )
    for case in select_cases(parser, list(CASES.values()), patterns):
        if not case.dataset.is_available:
            continue
        _, call = load_case(case.name)
        wall_times = None if arguments.projection_only else measure_wall_times(call)
        task = trace_call(call, arguments.cores)
        cpu_seconds = schedule_task(task, 1)
        serial_seconds = math.fsum(step for step in iterate_outer_steps(task) if isinstance(step, float))
        cells = [
            f"`{case.name}`",
            f"{(wall_times[0] if wall_times else cpu_seconds) * 1e3:.4g} ms",
            f"{serial_seconds / cpu_seconds:.1%}",
            f"{count_tasks(task):,}",
            f"{wall_times[0] / wall_times[1]:.2f}x" if wall_times else "",
            f"{cpu_seconds / schedule_task(task, arguments.cores):.1f}x",
        ]
        print("|", " | ".join(cells), "|", flush=True)
        if arguments.bottlenecks:
            print_bottlenecks(task, arguments.cores)


if __name__ == "__main__":
    main()
