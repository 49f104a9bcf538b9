"""Closed circuits, as highway-env road networks.

highway-env is imported on first use. Generated tracks do not need it, and it loads pandas.
"""
