"""Synthetic likelihood, ABC and indirect inference for simulators in PyMC models."""

import lazy_loader

# The public names are in __init__.pyi. Each loads on first use, so a worker that only simulates
# never imports PyMC.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
