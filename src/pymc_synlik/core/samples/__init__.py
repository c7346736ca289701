"""Distances between whole samples."""
