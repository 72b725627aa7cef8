"""The tests of scikit-learn that are not run against riata, by reason.

An entry is a test's name without ``test_``, and optionally a colon and the id of its cases. Both may
have wildcards. A prefix such as ``logistic/`` restricts an entry to ``test_logistic.py``.
"""

EXCLUDED = {
    "Tests a private function of scikit-learn.": [
        "set_order_dense",
        "set_order_sparse",
        "cython_solver_equivalence",
        "lassoCV_does_not_set_precompute",
        "primal_dual_relationship",
        "X_CenterStackOp",
        "compute_gram",
        "compute_covariance",
        "check_gcv_mode_choice",
        "lbfgs_solver_consistency",
        "lbfgs_solver_error",
        "logistic/consistency_path",
        "logistic/logistic_regression_path_*",
        "logistic/logistic_cv_multinomial_score",
        "logistic/get_default_scorer",
        "logistic/logreg_predict_proba_multinomial",
        "glm/tweedie_link_*",
        "glm/*:*Binomial*",
    ],
    "Tests the array API, which riata does not offer.": ["*array_api*", "logistic/tags", "glm/tags"],
    "Tests the callbacks of scikit-learn's L-BFGS solver, or the metadata for them, which riata lacks.": [
        "logistic/*callback*",
        "logistic/logistic_regression_passing_params_without_enabling_metadata_routing",
    ],
    "Expects liblinear's random iterates or its float64 results, where riata ignores the solver.": [
        "logistic/liblinear_dual_random_state",
        "logistic/dtype_match:*-liblinear",
    ],
    "Expects the warnings or iterates of a named GLM solver.": [
        "logistic/max_iter",
        "logistic/zero_max_iter",
        "logistic/newton_cholesky_fallback_to_lbfgs",
        "glm/linalg_warning_with_newton_solver",
        "glm/newton_cholesky_heavy_tailed_features",
    ],
    "Repeats the case of the tightest tolerance with another solver, which riata ignores.": [
        f"glm/glm_regression*:*-{solver}" for solver in ("lbfgs", "newton-cg", "newton-cd", "newton-cd-gram")
    ],
    "Asserts an implementation detail: that C order raises, or that X is overwritten.": [
        "check_input_false",
        "enet_copy_X_False_check_input_False",
        "inplace_data_preprocessing",
    ],
    "Expects an error for an input that riata supports.": [
        "enet_l1_ratio",
        "ridge_cv_individual_penalties",
        "logistic/check_solver_option",
        "logistic/large_sparse_matrix",
        "logistic/liblinear_with_large_values",
        "logistic/liblinear_multiclass_raises",
        "glm/glm_l1_ratio_solver_raises",
        "raises_value_error_if_positive_and_sparse",
        "ridge_fit_intercept_sparse_error",
        "ridge_positive_error_test",
        *(
            f"ridge_regression_check_arguments_validity:{solver}-*-True"
            for solver in ("sparse_cg", "cholesky", "lsqr", "saga", "lbfgs")
        ),
    ],
    "Expects groups to need metadata routing, where riata only needs a splitter that uses them.": [
        "cv_estimators_reject_params_with_no_routing_enabled"
    ],
    "Expects an error or warning about a user's Gram matrix, which riata never uses.": [
        "elasticnet_precompute_incorrect_gram",
        "overridden_gram_matrix",
    ],
    "Expects a warning that alpha=0 converges slowly, where riata solves it exactly.": [
        "lasso_alpha_warning"
    ],
    "Expects the warnings or iteration counts of a named Ridge solver, where riata solves directly.": [
        "ridge/n_iter",
        "ridge_fit_intercept_sparse_sag",
        "ridge_regression_convergence_fail",
    ],
    "Expects failure to converge in one or two iterations, where riata reaches the optimum.": [
        "enet_coordinate_descent_sparse",
        "sparse_input_convergence_warning:*-LassoCV",
    ],
    "Compares two gaps to seven digits, where at the exact optimum both are rounding error.": [
        "lasso_dual_gap"
    ],
}
