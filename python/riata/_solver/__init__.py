"""The calls that fit a model in the core, and their results."""
