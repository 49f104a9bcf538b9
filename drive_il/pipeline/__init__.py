"""The stages of a run, and their preflight checks."""
