"""Ready simulators."""
