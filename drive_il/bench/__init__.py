"""Benchmarks of this machine, each with its baselines measured in the same run."""
