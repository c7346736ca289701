"""The likelihood term, its Ops, and the reader of PyMC models."""
