"""The scikit-learn estimators and the path functions."""
