"""Turns readings into snapshots, and runs the polling and the probe."""
