"""The side of the one who receives a forecast: its worst case, a contract for it, and its audit."""

import lazy_loader

# An audit or a comparison should not have to load the solver, which contracts need.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
