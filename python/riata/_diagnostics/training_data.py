"""Reads the training data of a fitted estimator again, with the features and levels of its fit."""

from typing import Any

from riata._validation.inputs import TrainingData, read_training_data
from riata._validation.schema import check_features_match


def read_data_for_model(model: Any, X: Any, y: Any, sample_weight: Any) -> TrainingData:
    """A view of the data with a column for each coefficient. Raises where ``model.predict(X)`` would."""
    fitted = model._get_fitted_schema()
    data = read_training_data(
        X,
        y,
        model._drop_uniform_weight(sample_weight),
        categorical_features=fitted,
        ignore_unknown=model.handle_unknown == "ignore",
    )
    schema = data.schema
    check_features_match(
        type(model).__name__, fitted.feature_names, fitted.n_features, schema.feature_names, schema.n_features
    )
    return data._replace(schema=schema._replace(feature_names=fitted.feature_names))
