"""A fitted model for use elsewhere: as a JSON file, as SQL or as a scikit-learn estimator."""
