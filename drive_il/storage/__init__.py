"""Atomic writes, locks, job state and the run directory."""
