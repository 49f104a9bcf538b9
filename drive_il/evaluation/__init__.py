"""Closed-loop and offline evaluation of a policy."""
