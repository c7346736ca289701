"""The ArviZ adapter: verdicts, the report and plots."""
