"""A law for the summary whose parameters are smooth functions of θ."""
