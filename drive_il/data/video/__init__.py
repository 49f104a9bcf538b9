"""Decodes video as a player does, and marks damaged frames."""
