"""Measures of probability forecasts of a binary outcome. Each takes the outcomes first."""

import lazy_loader

# Only the gap between predictors needs the model, so the others do not load it.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
