"""Approximate Bayesian computation: rejection, sequential, and regression adjustment."""
