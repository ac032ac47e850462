"""Figures from single requests, for what an engine does not measure itself."""
