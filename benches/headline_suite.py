"""The headline suite: riata at its defaults against the fastest accurate competitor, with a target each."""

from dataclasses import replace

from harness.cases import Case, make_ridge_grid
from harness.cli import run_suite
from harness.datasets import Autoregressive, OneHot, PublicDataset, Text

_TALL = Autoregressive(1_000_000, 100, 0.5, 20)
_TALL_FIT = Case("tall_fit", _TALL, "fit", 0.01, target_ratio=8)
_TALL_PATH = Case("tall_path", Autoregressive(500_000, 200, 0.5, 40), "path", 1e-3, target_ratio=6)
_TALL_CV = Case("tall_cv", _TALL_PATH.dataset, "cv", 1e-3, 0.5, target_ratio=75)
_SMALL = Autoregressive(500, 10, 0.5, 5)
_TEXT = Text(20_000, 100_000)

# The geometric mean is taken over these.
_MAIN_CASES = [
    _TALL_FIT,
    Case("tall_fit_f32", replace(_TALL, dtype="float32"), "fit", 0.01, 0.5, target_ratio=5),
    Case("thin_fit", Autoregressive(5_000_000, 16, 0.5, 8), "fit", 0.01, 0.5, target_ratio=10),
    _TALL_PATH,
    Case("collinear_path", Autoregressive(5000, 500, 0.99, 50, layout="F"), "path", 1e-4, target_ratio=8),
    Case("tall_ridge", _TALL, "fit", ridge_alphas=(1000.0,), target_ratio=3),
    Case("broad_fit", Autoregressive(50_000, 2000, 0.5, 50), "fit", 0.05, target_ratio=5),
    Case("wide_fit", Autoregressive(1000, 50_000, 0.5, 100, layout="F"), "fit", 0.05, target_ratio=4),
    Case("wide_path", Autoregressive(500, 20_000, 0.5, 50, layout="F"), "path", 0.01, target_ratio=5),
    Case("mice_path", PublicDataset("mice"), "path", 0.05, target_ratio=20),
    Case("imdb_path", PublicDataset("imdb5k", layout="csr"), "path", 0.01, target_ratio=4),
    Case("text_path", _TEXT, "path", 0.01, target_ratio=4),
    Case("onehot_fit", OneHot(1_000_000), "fit", 1e-3, target_ratio=5),
    _TALL_CV,
    Case("wide_cv", Autoregressive(200, 10_000, 0.5, 20, layout="F"), "cv", 0.01, 0.5, target_ratio=4),
    Case("riboflavin_cv", PublicDataset("riboflavin"), "cv", 0.01, target_ratio=8),
    Case(
        "tall_ridge_loo",
        Autoregressive(200_000, 200, 0.5, 40),
        "loo",
        ridge_alphas=make_ridge_grid(-2, 5, 50),
        target_ratio=40,
    ),
    Case("small_fit", _SMALL, "fit", 0.01, target_ratio=4),
]


def _derive_case(base, suffix, max_slowdown, **changes):
    """A case on which riata may take at most ``max_slowdown`` times as long as it does on ``base``."""
    return replace(
        base, name=f"{base.name}_{suffix}", base_case=base.name, target_ratio=1 / max_slowdown, **changes
    )


_MULTI_TARGET = Autoregressive(200_000, 100, 0.5, 20, target_count=5)
_SINGLE_FITS = [
    Case("text_fit", _TEXT, "fit", 0.01, target_ratio=3),
    Case(
        "wide_ridge",
        Autoregressive(1000, 50_000, 0.5, 100, layout="F"),
        "fit",
        ridge_alphas=(1000.0,),
        target_ratio=3,
    ),
    Case("sparse_ridge", Text(200_000, 100_000), "fit", ridge_alphas=(1.0,), target_ratio=3),
]
_CASES = [
    *_MAIN_CASES,
    *_SINGLE_FITS,
    # Here a competitor stops far from the optimum, so it is also timed at nearly the accuracy of riata.
    *(replace(case, name=f"{case.name}_exact", max_error=1e-13) for case in _SINGLE_FITS),
    Case("predict_row", _SMALL, "predict_row", 0.01, competitor_library="sklearn", target_ratio=10),
    Case(
        "predict_frame_row",
        _SMALL,
        "predict_row",
        0.01,
        frame_library="pandas",
        competitor_library="sklearn",
        target_ratio=3,
    ),
    Case("least_squares", _MULTI_TARGET, "fit", competitor_library="sklearn", target_ratio=5),
    # A short grid favors scikit-learn, which needs minutes for a full one.
    Case(
        "multitask_cv",
        _MULTI_TARGET,
        "cv",
        1e-3,
        alpha_count=10,
        multi_task=True,
        competitor_library="sklearn",
        target_ratio=5,
    ),
    _derive_case(_TALL_FIT, "fortran", 1.25, dataset=replace(_TALL, layout="F")),
    _derive_case(_TALL_FIT, "weighted", 1.25, has_weights=True),
    _derive_case(_TALL_PATH, "fortran", 1.25, dataset=replace(_TALL_PATH.dataset, layout="F")),
    _derive_case(_TALL_PATH, "weighted", 1.25, has_weights=True),
    _derive_case(_TALL_CV, "shuffled", 1.5, shuffle_folds=True),
]

# Each case's fastest competitor in an earlier calibration, and its tolerance.
_RECORDED_COMPETITORS = {
    "tall_fit": ("sklearn precompute=True", 1e-2),
    "tall_fit_f32": ("intelex", 1e-2),
    "thin_fit": ("sklearn precompute=True", 1e-3),
    "tall_path": ("sklearn precompute=True", 1e-4),
    "collinear_path": ("sklearn precompute=True", 1e-4),
    "tall_ridge": ("intelex", None),
    "broad_fit": ("adelie", 1e-3),
    "wide_fit": ("adelie", 1e-9),
    "wide_path": ("adelie", 1e-10),
    "mice_path": ("adelie", 1e-10),
    "imdb_path": ("glmnet", 1e-7),
    "text_path": ("glmnet", 1e-4),
    "onehot_fit": ("adelie", 1e-4),
    "tall_cv": ("sklearn precompute=True n_jobs", 1e-2),
    "wide_cv": ("adelie", 1e-6),
    "riboflavin_cv": ("glmnet", 1e-8),
    "tall_ridge_loo": ("sklearn", None),
    "small_fit": ("sklearn", 1e-3),
    "text_fit": ("glmnet", 1e-3),
    "wide_ridge": ("sklearn solver=lsqr", 1e-2),
    "sparse_ridge": ("glmnet", 1e-5),
    "text_fit_exact": ("glmnet", 1e-8),
    "wide_ridge_exact": ("sklearn solver=lsqr", 1e-6),
    "sparse_ridge_exact": ("glmnet", 1e-14),
    "predict_row": ("sklearn", 1e-3),
    "predict_frame_row": ("sklearn", 1e-3),
    "least_squares": ("sklearn", None),
    "multitask_cv": ("sklearn n_jobs", 1e-3),
}
CASES = [replace(case, recorded_competitor=_RECORDED_COMPETITORS.get(case.name)) for case in _CASES]
MAIN_CASES = CASES[: len(_MAIN_CASES)]

if __name__ == "__main__":
    run_suite(__doc__, CASES, cases_in_mean=MAIN_CASES)
