"""Checks of parameters, and conversion of arrays, sparse matrices and data frames to views for the core."""
