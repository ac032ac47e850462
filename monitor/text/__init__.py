"""Snapshots and results as plain text and JSON."""
