"""Runs riata's call for one case of any suite in this process, for a profiler.

In a script, ``inputs, call = load_case("tall_fit")``. From a shell,
``python benches/repeat_case.py tall_fit 100`` makes the call 100 times. A number in place of the name is a
seed of the random benchmark.
"""

import argparse
import timeit

import glm_suite
import headline_suite
from harness.cases import Inputs
from harness.objective import prepare_case, prepare_temporary_case
from harness.runners import riata
from random_cases import draw_case

CASES = {case.name: case for case in headline_suite.CASES + glm_suite.CASES}


def load_case(name, basic_only=False):
    """Returns the case's ``Inputs``, and the call of riata that the benchmark times."""
    if name in CASES:
        prepare_case(case := CASES[name])
        inputs = Inputs.load(case)
    else:
        with prepare_temporary_case(draw_case(int(name), basic_only)) as case:
            inputs = Inputs.load(case)
    return inputs, riata.prepare_call(case, inputs).call


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description="Repeats riata's call for one case.")
    parser.add_argument("case", metavar="CASE", help="the name of a suite's case, or a seed")
    parser.add_argument("call_count", type=int, nargs="?", default=10)
    parser.add_argument("--basic-only", action="store_true", help="as in the random benchmark")
    arguments = parser.parse_args()
    if not (arguments.case in CASES or arguments.case.isdecimal()):
        parser.error(f"CASE must be a seed or one of {', '.join(CASES)}; got {arguments.case!r}")
    _, call = load_case(arguments.case, arguments.basic_only)
    times = timeit.repeat(call, number=1, repeat=arguments.call_count)
    print(f"best {min(times) * 1e3:.4g} ms, mean {sum(times) / len(times) * 1e3:.4g} ms")
