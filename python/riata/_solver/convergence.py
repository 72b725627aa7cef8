"""Turns the status of a fit into a `ConvergenceWarning` or a `LinAlgWarning`."""

from collections.abc import Callable, Container
from contextvars import ContextVar

from scipy.linalg import LinAlgWarning
from sklearn.exceptions import ConvergenceWarning

from riata._riata import ILL_CONDITIONED, UNCONVERGED, Fit, GlmFit
from riata._runtime.warning import warn

# Set by a caller that can repeat a fit from moments on the rows, where the core has extended-precision
# methods. Unlike a warning filter, a context variable does not affect other threads.
RAISE_IF_ILL_CONDITIONED = ContextVar("raise_if_ill_conditioned", default=False)


def warn_if_inexact(
    fit: Fit | GlmFit, parameter_names: Container[str], *, is_ridge: bool, has_gap: Callable[[], bool]
) -> None:
    """Warns if any solution of ``fit``, including those of its folds, is not accurate to the tolerance.

    The advice names only ``parameter_names``, which are those of the caller. ``is_ridge`` marks a fit by the
    ridge solvers, which ignore ``max_iter``. ``has_gap()`` says whether the core's duality gap is an upper
    bound on the error of the caller's objective; it is called only for a warning.
    """
    status, gap = fit.worst
    if status not in (UNCONVERGED, ILL_CONDITIONED):
        return
    if status == ILL_CONDITIONED and RAISE_IF_ILL_CONDITIONED.get():
        raise LinAlgWarning
    remedies = ["drop or combine nearly collinear columns"]
    if "alpha" in parameter_names:
        remedies.append("increase alpha")
    elif "alphas" in parameter_names:
        remedies.append("increase the smallest of alphas")
    if status == UNCONVERGED:
        message, category = "Objective did not converge.", ConvergenceWarning
        if "max_iter" in parameter_names and not is_ridge:
            # The message then starts like scikit-learn's, which warning filters and its tests match.
            remedies.insert(0, "increase the number of iterations (max_iter)")
    else:
        category = LinAlgWarning
        message = (
            "The problem is ill-conditioned: the coefficients may have few correct digits, and the fit may "
            "be suboptimal."
        )
        remedies.append("center columns with large means")
    message += f" You might want to {', or '.join(remedies)}."
    warn(f"{message} The duality gap is {gap:.3e}." if has_gap() else message, category)
