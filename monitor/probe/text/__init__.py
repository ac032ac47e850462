"""A probe's results as text and JSON."""
