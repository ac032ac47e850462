"""Sums up a whole run, and compares two."""
