"""Saved solutions, predictors and recalibrators."""
