"""Figures. Each draws on `ax`, or on a new pyplot figure, and returns the Axes."""

from persuade.plot._audit import audit
from persuade.plot._frontier import frontier
from persuade.plot._miscalibration import miscalibration
from persuade.plot._price import price
from persuade.plot._reliability import reliability
from persuade.plot._rule import rule
from persuade.plot._tce import tce_surface

__all__ = ["audit", "frontier", "miscalibration", "price", "reliability", "rule", "tce_surface"]
