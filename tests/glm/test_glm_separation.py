"""A SeparationWarning is issued if and only if there is no finite optimum, whatever the iteration did."""

import warnings

import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
from glm_oracle import GlmObjective

import riata

pytestmark = pytest.mark.filterwarnings("error")


def make_counts_with_empty_levels(level_count):
    """Indicators of all levels but the first, and counts that are all zero only for columns 1 and 4."""
    rng = np.random.default_rng(0)
    codes = np.arange(4 * level_count) % level_count
    y = (rng.poisson(2, len(codes)) + (np.arange(len(codes)) < level_count)) * ~np.isin(codes, [2, 5])
    return sp.eye_array(level_count, format="csr")[codes][:, 1:], y


@pytest.mark.parametrize("level_count", [8, 200, 1100])
def test_warning_names_exactly_the_levels_with_only_zero_counts(level_count):
    X, y = make_counts_with_empty_levels(level_count)
    with pytest.warns(riata.SeparationWarning, match="coefficients of column 1, column 4 are"):
        riata.PoissonRegressor(alpha=0).fit(X, y)


def test_bound_prevents_separation_only_on_its_side():
    X, y = make_counts_with_empty_levels(8)
    assert (riata.PoissonRegressor(alpha=0, lower_bounds=-3).fit(X, y).coef_[[1, 4]] == -3).all()
    with pytest.warns(riata.SeparationWarning, match="coefficients of column 1, column 4 are"):
        riata.PoissonRegressor(alpha=0, upper_bounds=3).fit(X, y)


@pytest.mark.parametrize("max_iter", [1, 100])
@pytest.mark.parametrize("is_separated", [False, True])
def test_one_row_among_many_decides_in_memory_and_in_batches(is_separated, max_iter):
    """The columns a and b differ in the last two rows, whose classes may be equal."""
    rng = np.random.default_rng(0)
    frame = pd.DataFrame(rng.normal(size=(20_000, 3)), columns=["x", "a", "b"])
    frame["b"] = frame.a + (frame.index >= len(frame) - 2)
    y = frame.x.to_numpy() + rng.logistic(size=len(frame)) > 0
    y[-2:] = True, is_separated
    model = riata.LogisticRegression(alpha=0, max_iter=max_iter)
    batches = [(frame[rows], y[rows]) for rows in (slice(7), slice(7, -1), slice(-1, None))]
    for fit in (lambda: model.fit(frame, y), lambda: model.fit_batches(batches)):
        with warnings.catch_warnings(record=True, action="always") as caught:
            fit()
        messages = [str(each.message) for each in caught if each.category is riata.SeparationWarning]
        assert len(messages) == is_separated
        assert all("coefficients of column 'a', column 'b' are" in message for message in messages)


def test_row_without_weight_does_not_prevent_separation():
    X, y = [[-2], [-1], [1], [2], [3]], [0, 0, 1, 1, 0]
    with pytest.warns(riata.SeparationWarning):
        riata.LogisticRegression(alpha=0).fit(X, y, sample_weight=[1, 1, 1, 1, 0])
    weights = [1, 1, 1, 1, 1e-9]
    model = riata.LogisticRegression(alpha=0).fit(X, y, sample_weight=weights)
    objective = GlmObjective(np.array(X), y, family="binomial", alpha=0, l1_ratio=0, sample_weight=weights)
    assert objective.compute_kkt_violation(model.coef_, model.intercept_) < 1e-9
