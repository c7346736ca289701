"""The pseudo-marginal step that `pm.sample` picks."""
