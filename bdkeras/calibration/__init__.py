"""Judging any estimator by images that it was not fitted on: folds, the threshold, and the ranges."""
