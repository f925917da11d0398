"""Inputs too large to sort. These modules load numba, so they are imported on first use."""
