"""Samples of rows, their statistics, null models and confidence bounds. No predictor is known."""
