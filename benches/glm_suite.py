"""The GLM suite: generalized linear models, categorical columns and groups, with a target each."""

from dataclasses import replace

from harness.cases import Case
from harness.cli import run_suite
from harness.datasets import Autoregressive, MixedTable, PublicDataset, PublicTable, Text


def _make_case(name, dataset, operation, alpha_min_ratio, l1_ratio, competitor, tol, target_ratio, **fields):
    return Case(
        name,
        dataset,
        operation,
        alpha_min_ratio,
        l1_ratio,
        recorded_competitor=(competitor, tol),
        target_ratio=target_ratio,
        **fields,
    )


def _make_default_case(name, dataset, *comparison):
    """``LogisticRegression()``."""
    return _make_case(name, dataset, "fit", None, 0.0, *comparison, ridge_alphas=(1.0,))


def _make_cv_case(*arguments, fold_count):
    return _make_case(*arguments[:2], "cv", *arguments[2:], fold_count=fold_count, interleave_folds=True)


def _make_binary(*shape, layout="C"):
    return Autoregressive(*shape, layout=layout, family="binomial")


def _make_multiclass(*shape, class_count):
    return Autoregressive(*shape, family="multinomial", target_count=class_count)


_TALL = _make_binary(1_000_000, 100, 0.5, 20)
_WIDE = Autoregressive(500, 20_000, 0.5, 50, layout="F")
_TABLE = MixedTable(1_000_000)
_LEUKEMIA = PublicDataset("leukemia", family="binomial")
_IMDB = PublicDataset("imdb5k", layout="csr", family="binomial")
_LETTER = PublicTable("letter", "letter", layout="C", family="multinomial", target_count=26)
_MOTOR_CLAIMS = PublicTable("fremtpl2", "ClaimNb", "ClaimAmount", family="poisson")
_ADULT = PublicTable("adult", "income", family="binomial")
_NEWTON_CHOLESKY = "sklearn solver=newton-cholesky"

# fmt: off
GLM_CASES = [
    _make_default_case("logistic_tall_l2", _TALL, "intelex", 1e-2, 6),
    _make_case("logistic_tall_l1", _TALL, "fit", 0.01, 1.0, "adelie", 1e-5, 6),
    _make_default_case("logistic_collinear_l2", _make_binary(100_000, 200, 0.99, 40),
                       _NEWTON_CHOLESKY, 1e-3, 4),
    _make_case("logistic_tall_path", _make_binary(200_000, 100, 0.5, 20),
               "path", 1e-3, 1.0, "adelie", 1e-5, 8),
    _make_cv_case("logistic_tall_cv", _make_binary(100_000, 50, 0.5, 15),
                  1e-3, 0.5, "adelie", 1e-5, 15, fold_count=5),
    _make_case("logistic_wide_path", replace(_WIDE, family="binomial"), "path", 0.01, 1.0, "adelie", 1e-7, 3),
    _make_cv_case("logistic_leukemia_cv", _LEUKEMIA, 0.01, 1.0, "adelie", 1e-7, 4, fold_count=10),
    _make_case("logistic_imdb_path", _IMDB, "path", 0.01, 1.0, "glmnet", 1e-6, 3),
    _make_default_case("logistic_text_l2", Text(100_000, 100_000, family="binomial"),
                       "sklearn solver=newton-cg", 1e-5, 2),
    _make_default_case("multinomial_tall_l2", _make_multiclass(100_000, 200, 0.9, 40, class_count=10),
                       "intelex", 1e-2, 8),
    _make_default_case("multinomial_letter_l2", _LETTER, _NEWTON_CHOLESKY, 1e-4, 8),
    _make_case("multinomial_path", _make_multiclass(10_000, 100, 0.5, 20, class_count=5),
               "path", 0.01, 1.0, "glmnet", 1e-7, 3),
    _make_case("poisson_tall", Autoregressive(1_000_000, 50, 0.5, 20, family="poisson"),
               "fit", 0.01, 0.5, "sklearn solver=newton-cd-gram", 1e-2, 6),
]
STRUCTURED_CASES = [
    _make_case("poisson_categorical", replace(_TABLE, family="poisson"), "fit", 1e-3, 0.5, "glum", 1e-2, 8),
    _make_case("poisson_fremtpl2_path", _MOTOR_CLAIMS, "path", 1e-3, 0.5, "adelie", 1e-7, 8),
    _make_cv_case("logistic_adult_cv", _ADULT, 1e-3, 1.0, "adelie", 1e-6, 5, fold_count=5),
    _make_case("gaussian_categorical_path", _TABLE, "path", 1e-3, 1.0, "glmnet", 1e-5, 50),
    _make_case("group_tall_path", Autoregressive(200_000, 200, 0.5, 40),
               "path", 1e-3, 1.0, "adelie", 1e-5, 30, group_size=5),
    _make_case("group_wide_path", _WIDE, "path", 0.01, 1.0, "adelie", 1e-10, 4, group_size=10),
]
# fmt: on
CASES = GLM_CASES + STRUCTURED_CASES

if __name__ == "__main__":
    run_suite(__doc__, CASES, cases_in_mean=GLM_CASES)
