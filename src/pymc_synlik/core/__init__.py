"""Estimators, distances and searches: arrays in, arrays out."""
