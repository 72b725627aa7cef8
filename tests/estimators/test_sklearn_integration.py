"""The estimators inside scikit-learn: its common checks, its meta-estimators, and metadata routing."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sample_data import make_data
from sklearn import config_context, linear_model
from sklearn.base import clone
from sklearn.compose import TransformedTargetRegressor
from sklearn.exceptions import UnsetMetadataPassedError
from sklearn.feature_selection import RFE, SelectFromModel
from sklearn.metrics import make_scorer, mean_absolute_error
from sklearn.model_selection import GridSearchCV, GroupKFold, cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import check_estimator

import riata

GROUPS = np.arange(60) % 7


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.SkipTestWarning")
def test_common_checks_pass_with_defaults(estimator):
    results = check_estimator(type(estimator)(), on_fail=None)
    failures = {
        result["check_name"]: result["exception"] for result in results if result["status"] == "failed"
    }
    assert len(results) > 40
    assert not failures


def test_pipeline(estimator, data):
    X, y = data
    scaled = StandardScaler().fit_transform(X)
    expected = clone(estimator).fit(scaled, y).predict(scaled)
    assert_allclose(make_pipeline(StandardScaler(), estimator).fit(X, y).predict(X), expected)


def test_grid_search_in_worker_processes(estimator, data):
    def compute_scores(n_jobs):
        search = GridSearchCV(
            estimator, {"fit_intercept": [True, False]}, cv=2, n_jobs=n_jobs, error_score="raise"
        )
        return search.fit(*data).cv_results_["mean_test_score"]

    assert_array_equal(compute_scores(2), compute_scores(1))


def test_feature_selectors_find_true_features(estimator, data):
    magnitude_selector = SelectFromModel(estimator, max_features=4, threshold=-np.inf)
    for selector in (magnitude_selector, RFE(estimator, n_features_to_select=4)):
        assert_array_equal(selector.fit(*data).get_support(indices=True), range(4))


def test_select_from_model_keeps_lasso_support():
    selector = SelectFromModel(riata.Lasso(0.05)).fit(*make_data())
    assert_array_equal(selector.get_support(), selector.estimator_.coef_ != 0)


def test_transformed_target(estimator, data):
    X, y = data
    wrapped = TransformedTargetRegressor(estimator, func=np.negative, inverse_func=np.negative)
    assert_allclose(wrapped.fit(X, y).predict(X), estimator.fit(X, y).predict(X), atol=1e-9)


def test_routing_can_be_inspected_while_disabled(estimator):
    assert not estimator.get_metadata_routing().consumes("fit", ["sample_weight"])


@pytest.mark.usefixtures("routing")
def test_weights_are_routed_through_pipeline(estimator, data, rng):
    X, y = data
    weights = rng.uniform(size=len(y))
    expected = clone(estimator).fit(X, y, sample_weight=weights).coef_
    pipeline = make_pipeline(estimator.set_fit_request(sample_weight=True))
    assert_array_equal(pipeline.fit(X, y, sample_weight=weights)[-1].coef_, expected)
    assert np.isfinite(cross_val_score(pipeline, X, y, cv=2, params={})).all()


@pytest.mark.usefixtures("routing")
def test_weights_are_routed_without_request(estimator, data, rng):
    X, y = data
    weights = rng.uniform(size=len(y))
    expected = clone(estimator).fit(X, y, sample_weight=weights)
    pipeline = make_pipeline(estimator).fit(X, y, sample_weight=weights)
    assert_array_equal(pipeline[-1].coef_, expected.coef_)
    assert pipeline.score(X, y, sample_weight=weights) == expected.score(X, y, sample_weight=weights)
    assert np.isfinite(cross_val_score(estimator, X, y, cv=2, params={"sample_weight": weights})).all()
    with config_context(enable_metadata_auto_requests=False), pytest.raises(UnsetMetadataPassedError):
        pipeline.fit(X, y, sample_weight=weights)


@pytest.mark.parametrize("shape", [(3, 1), (1, 3)])
def test_ridge_accepts_row_or_column_vector_of_alphas(shape):
    X, y = make_data(target_count=3)
    alphas = np.array([0.1, 10.0, 1000.0])
    expected = linear_model.Ridge(alphas.reshape(shape)).fit(X, y)
    model = riata.Ridge(alphas.reshape(shape)).fit(X, y)
    assert_allclose(model.coef_, expected.coef_)
    assert_array_equal(riata.effective_df(model, X), riata.effective_df(riata.Ridge(alphas).fit(X, y), X))
    assert_allclose(
        riata.ridge_regression(X, y, alphas.reshape(shape)), linear_model.ridge_regression(X, y, alphas)
    )


@pytest.mark.usefixtures("routing")
@pytest.mark.parametrize(
    "model", [riata.LassoCV(alphas=5), riata.RidgeCV(), riata.RidgeCV(scoring="explained_variance")], ids=str
)
def test_groups_are_routed_to_splitter(model):
    X, y = make_data()
    explicit = clone(model).set_params(cv=list(GroupKFold(3).split(X, groups=GROUPS))).fit(X, y)
    routed = clone(model).set_params(cv=GroupKFold(3)).fit(X, y, groups=GROUPS)
    assert_array_equal(routed.path_.cv_mean, explicit.path_.cv_mean)


@pytest.mark.parametrize("cls", [riata.LassoCV, riata.RidgeCV])
def test_metadata_other_than_groups_needs_routing(cls):
    with pytest.raises(ValueError, match="enable_metadata_routing=True"):
        cls(cv=GroupKFold(3)).fit(*make_data(), sessions=GROUPS)


@pytest.mark.usefixtures("routing")
@pytest.mark.parametrize("cv", [None, 3])
def test_scorer_gets_weights_only_on_request(cv, rng):
    X, y = make_data()
    weights = rng.uniform(size=len(y))

    def compute_best_score(request, **params):
        scorer = make_scorer(mean_absolute_error, greater_is_better=False).set_score_request(
            sample_weight=request
        )
        return riata.RidgeCV(scoring=scorer, cv=cv).fit(X, y, sample_weight=weights, **params).best_score_

    with pytest.raises(UnsetMetadataPassedError):
        compute_best_score(None)
    assert compute_best_score(False) == pytest.approx(compute_best_score("other", other=np.ones(len(y))))
    assert compute_best_score(True) == pytest.approx(compute_best_score("other", other=weights))
    assert compute_best_score(True) != pytest.approx(compute_best_score(False))
