"""Typed settings, and the YAML files that store them. This package does not import torch."""
