"""Methods that choose θ by minimising a distance between simulations and the data."""
