"""Methods that fit a model."""
