"""Plots of a result. Each reads only the tree and returns an `arviz_plots.PlotCollection`."""
