"""Numerical pieces that know nothing of simulators: arrays in, arrays out."""
