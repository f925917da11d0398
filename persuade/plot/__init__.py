"""Figures. Each draws on its `ax`, or else on a new pyplot figure, and returns the Axes."""

import lazy_loader

# A figure imports the results that it draws, so all of them together would load most of persuade.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
