"""Snapshots as lines, JSON, the doctor's text and Prometheus metrics."""
