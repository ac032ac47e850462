"""One source per kind of hardware."""
