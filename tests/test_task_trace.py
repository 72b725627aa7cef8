"""The record of parallel regions and tasks from which ``benches/thread_scaling.py`` projects a speed-up."""

from itertools import accumulate

import numpy as np
import pytest

import riata
from riata._riata import override_methods, take_task_trace


@pytest.fixture(autouse=True)
def clear_overrides():
    yield
    override_methods()


def fit_and_trace(row_count, thread_count, traced_thread_count):
    X = np.random.default_rng(0).standard_normal((row_count, 20))
    override_methods(traced_thread_count=traced_thread_count)
    with riata.config(threads=thread_count):
        return riata.Lasso(0.01).fit(X, X[:, 0]).coef_, take_task_trace()


def test_trace_has_nested_spans_and_does_not_change_the_fit():
    coef, events = fit_and_trace(50_000, 1, 16)
    depths = list(accumulate(-1 if label is None else 1 for label, _ in events))
    assert min(depths) == depths[-1] == 0
    assert max(depths) >= 4  # a task of a region in a task of a region
    np.testing.assert_array_equal(coef, fit_and_trace(50_000, 2, None)[0])


@pytest.mark.parametrize(
    ("row_count", "thread_count", "traced_thread_count"), [(50_000, 1, None), (50_000, 2, 16), (50, 1, 16)]
)
def test_only_a_large_one_thread_fit_is_traced_on_request(row_count, thread_count, traced_thread_count):
    assert fit_and_trace(row_count, thread_count, traced_thread_count)[1] == []
