"""Distances between summaries, and between whole samples."""
