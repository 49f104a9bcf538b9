"""Importers for real driving logs. This package does not import torch."""
