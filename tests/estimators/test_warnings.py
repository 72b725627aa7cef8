"""A warning names only parameters that the caller has and that affect its solver, and only a true gap."""

import re
from types import SimpleNamespace

import numpy as np
import pytest
import scipy.sparse as sp
from sample_data import make_data
from sklearn.exceptions import ConvergenceWarning

import riata
from riata._riata import UNCONVERGED
from riata._solver import solver
from riata._solver.convergence import warn_if_inexact


@pytest.mark.parametrize(
    ("fit", "expected"),
    [
        (riata.LinearRegression().fit, set()),
        (riata.LinearRegression(positive=True).fit, set()),
        (riata.Ridge().fit, {"alpha"}),
        (riata.Ridge(positive=True).fit, {"alpha", "max_iter"}),
        (riata.RidgeCV().fit, {"alphas"}),
        (riata.Lasso().fit, {"alpha", "max_iter", "gap"}),
        (riata.Lasso(penalty_factor=[0, 1, 1]).fit, {"alpha", "max_iter"}),
        (riata.ElasticNet(l1_ratio=0).fit, {"alpha"}),
        (riata.LassoCV().fit, {"alphas", "max_iter", "gap"}),
        (riata.fit_path, {"alphas", "max_iter", "gap"}),
    ],
)
def test_advice_names_effective_parameters(fit, expected, monkeypatch):
    unconverged = SimpleNamespace(worst=(UNCONVERGED, 1.0))
    monkeypatch.setattr(
        solver, "warn_if_inexact", lambda _, *args, **options: warn_if_inexact(unconverged, *args, **options)
    )
    with pytest.warns(ConvergenceWarning) as caught:
        fit(*make_data(30, 3))
    assert set(re.findall(r"alphas?|max_iter|gap", str(caught[0].message))) == expected


def test_gap_bounds_error_of_unconverged_conjugate_gradient(rng):
    """Second differences are invertible, so the minimum is 0, but their condition number is 1e8."""
    order = 17_000
    X, y = (
        sp.diags_array([1.0, -2, 1], offsets=[-1, 0, 1], shape=(order, order), format="csr"),
        rng.normal(size=order),
    )
    # Threads would wait for each other in each of 20,000 short iterations while other tests use the cores.
    with riata.config(threads=1), pytest.warns(ConvergenceWarning, match="did not converge") as caught:
        path = riata.fit_path(X, y, l1_ratio=0, alphas=[0], fit_intercept=False)
    assert "max_iter" not in str(caught[0].message)
    objective = np.mean((y - path.predict(X)[:, 0]) ** 2) / 2
    assert path.dual_gaps[0] >= objective * (1 - 1e-4) > 0
