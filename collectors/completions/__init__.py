"""Sends completion requests and times their streams. Only the probe uses it."""
