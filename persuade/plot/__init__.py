"""Figures. Each draws on `ax`, or on a new pyplot figure, and returns the Axes."""
