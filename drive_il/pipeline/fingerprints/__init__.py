"""Digests of the code and files that a result depends on."""
