"""Estimators of the density of a summary from simulated summaries."""
