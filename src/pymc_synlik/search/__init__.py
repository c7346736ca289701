"""The one search for the parameters whose simulations lie closest to the data."""
