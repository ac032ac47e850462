"""Finds the servers on this machine, and how each was started."""
