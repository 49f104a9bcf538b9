"""Errors, seeds, progress, devices and parallelism."""
