"""The synthetic-likelihood posterior from few simulations."""
