"""Reads the outside world into frozen, engine-neutral readings."""
