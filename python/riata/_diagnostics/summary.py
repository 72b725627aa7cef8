"""`Summary`: a fitted model's coefficient table and settings, for a terminal, a notebook or a data frame."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import NDArray

from riata._diagnostics.degrees_of_freedom import compute_effective_df
from riata._formatting import (
    TableColumn,
    escape_control_characters,
    format_html_table,
    format_html_text,
    format_number,
    format_text_table,
    make_frame,
)
from riata._solver.path import Path
from riata._validation.dtypes import FloatArray

# A printed summary has at most this many coefficients, and this many values of a per-target quantity.
MAX_REPR_ROW_COUNT = 30
MAX_REPR_VALUE_COUNT = 6


@dataclass(eq=False, repr=False, kw_only=True)
class Summary:
    """The coefficients of a fitted model, and the settings that they were fitted with.

    An estimator's ``summary`` method returns one. It prints in a terminal and displays in a notebook, with
    the 30 largest standardized coefficients.

    With T targets or more than two classes, each (p,) below is (T, p), and a float may be of shape (T,). An
    attribute is None if it does not apply to the model.

    Attributes
    ----------
    estimator_name : str
        The name of the model's class.
    coef_names : list of str
        The name of each coefficient. A categorical column has one for each level.
    coef : ndarray of shape (p,)
        The coefficients, in the units of X.
    standardized_coef : ndarray of shape (p,)
        ``coef`` times each column's weighted standard deviation in the training data, whatever
        ``standardize`` is.
    entry_alpha : ndarray of shape (p,)
        The largest alpha of a CV estimator's grid at which each coefficient is non-zero, or else NaN.
        None without an L1 term.
    intercept, alpha, l1_ratio, relax : float
        Those of the fitted model. ``relax`` is None for an unrelaxed fit.
    cv_error, cv_se : float
        The mean held-out error at ``alpha``, and its standard error. A score is negated.
    cv_metric : str
        The name of the metric in ``cv_error``.
    effective_df : float
        As `effective_df` computes it. None if it requires X, and ``summary`` was called without it; the
        printed table then shows an upper bound.
    family, link : str
        The distribution of y and the link function; "gaussian" and "identity" for squared loss.
    classes : list
        A classifier's classes.
    notices : list of str
        A sentence if the CV error is lowest at an end of the grid.
    """

    estimator_name: str
    coef_names: list[str]
    coef: FloatArray
    standardized_coef: FloatArray | None = None
    entry_alpha: FloatArray | None = None
    intercept: Any = None
    alpha: Any = None
    l1_ratio: float | None = None
    relax: float | None = None
    cv_error: Any = None
    cv_se: Any = None
    cv_metric: str | None = None
    effective_df: Any = None
    family: str = "gaussian"
    link: str = "identity"
    classes: list[Any] | None = None
    notices: list[str] = field(default_factory=list)
    _is_multi_task: bool = False

    def to_frame(self, backend: str = "pandas") -> Any:
        """Convert the table to a data frame with one row per coefficient, in the order of ``coef``.

        Parameters
        ----------
        backend : {"pandas", "polars", "pyarrow"}, default="pandas"
            The library of the result.

        Returns
        -------
        frame : data frame
            Its columns are ``target`` or ``class`` if there are several, ``feature``, ``coef``, and
            ``standardized_coef`` and ``entry_alpha`` if they apply.
        """
        return make_frame(self._make_columns(np.arange(self.coef.size)), backend)

    def __repr__(self) -> str:
        table, footer = self._make_table()
        settings = format_text_table(self._make_settings_table())[1:]
        notices = map(escape_control_characters, self.notices)
        return "\n".join([self._make_title(), *settings, "", *format_text_table(table), *footer, *notices])

    def _repr_html_(self) -> str:
        table, footer = self._make_table()
        parts = [
            f"<p><b>{format_html_text(self._make_title())}</b></p>",
            format_html_table(self._make_settings_table(), has_header=False),
            format_html_table(table),
            *(f"<p>{format_html_text(line)}</p>" for line in footer + self.notices),
        ]
        return "\n".join(["<div>", *parts, "</div>"])

    def _make_title(self) -> str:
        nonzero_count = np.count_nonzero(self.coef)
        return f"{self.estimator_name}: {nonzero_count} of {self.coef.size} coefficients are non-zero"

    def _make_settings_table(self) -> list[TableColumn]:
        settings = {}
        if (self.family, self.link) != ("gaussian", "identity"):
            settings["family"] = f"{self.family}, {self.link} link"
        if self.classes is not None and self.coef.ndim == 1:
            settings["positive class"] = str(self.classes[-1])
        for name in ("intercept", "alpha", "l1_ratio", "relax"):
            if (value := getattr(self, name)) is not None:
                settings[name] = _format_values(value)
        if self.cv_error is not None:
            settings["CV error"] = f"{_format_values(self.cv_error)} ({self.cv_metric})"
        if self.cv_se is not None:
            settings["CV standard error"] = _format_values(self.cv_se)
        if self.effective_df is not None:
            settings["effective df"] = _format_values(self.effective_df)
        else:
            max_df = np.count_nonzero(self.coef, axis=-1) + (self.intercept is not None)
            max_df = max_df.sum() if self.family == "multinomial" else max_df
            advice = "" if self._is_multi_task else "; summary(X) computes the value"
            settings["effective df"] = f"at most {_format_values(max_df)}{advice}"
        return [TableColumn("", list(cells), is_text=True) for cells in (settings, settings.values())]

    def _make_table(self) -> tuple[list[TableColumn], list[str]]:
        """The coefficients of largest standardized magnitude, and a line that counts the omitted ones."""
        magnitudes = abs(self.coef if self.standardized_coef is None else self.standardized_coef).ravel()
        is_nonzero = self.coef.ravel() != 0
        indices = np.flatnonzero(is_nonzero | (self.coef.size <= MAX_REPR_ROW_COUNT))
        indices = indices[np.argsort(-magnitudes[indices], kind="stable")[:MAX_REPR_ROW_COUNT]]
        table = [
            TableColumn(name, list(map(str, values)), is_text=True)
            if name in ("class", "feature")
            else TableColumn(
                name, ["" if value != value else format_number(value) for value in values.tolist()]
            )
            for name, values in self._make_columns(indices).items()
        ]
        if len(indices) == self.coef.size:
            return table, []
        nonzero_count = np.count_nonzero(is_nonzero)
        counts = {"non-zero": nonzero_count - len(indices), "zero": self.coef.size - nonzero_count}
        omitted = " and ".join(f"{count} {kind}" for kind, count in counts.items() if count)
        return table, [f"Coefficients not shown: {omitted}. to_frame() lists all."]

    def _make_columns(self, indices: NDArray[np.intp]) -> dict[str, Any]:
        """The table's columns for the flat ``indices`` of ``coef``."""
        targets, features = np.divmod(indices, len(self.coef_names))
        columns: dict[str, Any] = {}
        if self.coef.ndim == 2 and self.classes is not None:
            columns["class"] = [self.classes[index] for index in targets.tolist()]
        elif self.coef.ndim == 2:
            columns["target"] = targets
        columns["feature"] = [self.coef_names[index] for index in features.tolist()]
        for name in ("coef", "standardized_coef", "entry_alpha"):
            if (values := getattr(self, name)) is not None:
                columns[name] = values.ravel()[indices]
        return columns


def _format_values(values: Any) -> str:
    """A scalar, or the first few values of a per-target quantity."""
    listed = np.ravel(values)[:MAX_REPR_VALUE_COUNT].tolist()
    omitted_count = np.size(values) - len(listed)
    return ", ".join(map(format_number, listed)) + (f" and {omitted_count} more" if omitted_count else "")


def make_summary(model: Any, X: Any, sample_weight: Any, y: Any, offset: Any) -> Summary:
    """The summary of a riata estimator. One from an earlier release may lack any private attribute."""
    coef_names, attributes = model.coef_names_.tolist(), vars(model)
    coef = _drop_target_axis(model._get_dense_coef().astype(np.float64))
    alpha, l1_ratio = model._get_regularization()
    family, power, link = model._get_family()
    is_penalized = "penalty_factor" in model._parameter_names
    standard_deviations = attributes.get("_feature_sd")
    if standard_deviations is None and model._get_options().get("standardize"):
        standard_deviations = model.scale_
    summary = Summary(
        estimator_name=type(model).__name__,
        coef_names=coef_names,
        coef=coef,
        standardized_coef=None if standard_deviations is None else coef * standard_deviations,
        intercept=_convert_per_target(model.intercept_) if model.fit_intercept else None,
        alpha=_convert_per_target(alpha) if is_penalized else None,
        l1_ratio=l1_ratio if is_penalized else None,
        relax=None if (relax := model._get_relax()) == 1 else relax,
        family=f"tweedie (power {power:g})" if family == "tweedie" else family,
        link=link,
        classes=model.classes_.tolist() if "classes_" in attributes else None,
        notices=_make_edge_notices(attributes.get("alpha_at_edge_"), model._get_options().get("alphas")),
        _is_multi_task=model._is_multi_task,
        **summarize_path(model),
    )
    if X is not None:
        summary.effective_df = _convert_per_target(compute_effective_df(model, X, sample_weight, y, offset))
    elif "rank_" in attributes:
        summary.effective_df = float(model.rank_ + model.fit_intercept)
    return summary


def summarize_path(model: Any) -> dict[str, Any]:
    """The fields of a `Summary` that come from ``path_``. A model from `load` has them in place of it."""
    path = vars(model).get("path_")
    if not isinstance(path, Path):
        stored: dict[str, Any] = vars(model).get("_path_summary", {})
        return stored
    if not model._get_options().get("refit", True):
        return {}  # the model is an average over the folds, and not a point of the path
    indices = abs(path.alphas - model._get_regularization()[0].reshape(-1, 1)).argmin(axis=1)

    def get_selected(values: FloatArray | None) -> Any:
        if values is None:
            return None
        return _convert_per_target(
            values[indices] if values.ndim == 1 else values[np.arange(len(values)), indices]
        )

    return {
        "entry_alpha": _drop_target_axis(_find_entry_alphas(path)) if path.l1_ratio else None,
        "cv_error": get_selected(path.cv_mean),
        "cv_se": get_selected(path.cv_se),
        "cv_metric": path.cv_metric,
        "effective_df": get_selected(path.df),
    }


def _find_entry_alphas(path: Path) -> FloatArray:
    """The largest alpha at which each coefficient is non-zero, of shape (T, p)."""
    coefs = path.sparse_coefs.tocoo()
    targets, alpha_indices = np.divmod(coefs.row, len(path.alphas))
    entry_alphas = np.full((coefs.shape[0] // len(path.alphas), coefs.shape[1]), np.nan)
    np.fmax.at(entry_alphas, (targets, coefs.col), path.alphas[alpha_indices])
    return entry_alphas


def _make_edge_notices(alpha_at_edge: str | list[str | None] | None, alphas: Any) -> list[str]:
    edges = alpha_at_edge if isinstance(alpha_at_edge, list) else [alpha_at_edge]
    # The ends of the grid of alphas="auto" approximate the unpenalized fit and the null model.
    conclusions = (
        {"smallest": "regularization does not lower it", "largest": "no penalized feature lowers it"}
        if isinstance(alphas, str)
        else {"smallest": "a smaller alpha may be better", "largest": "a larger alpha may be better"}
    )
    notices = []
    for edge, conclusion in conclusions.items():
        if edge in edges:
            targets = f" for {edges.count(edge)} of {len(edges)} targets" if len(edges) > 1 else ""
            notices.append(
                f"The CV error is lowest at the {edge} alpha of the grid{targets}, so {conclusion}."
            )
    return notices


def _drop_target_axis(values: FloatArray) -> FloatArray:
    return values[0] if len(values) == 1 else values


def _convert_per_target(values: Any) -> Any:
    """A float if there is one value, or else a new float64 vector."""
    vector = np.array(values, np.float64).ravel()
    return float(vector[0]) if len(vector) == 1 else vector
