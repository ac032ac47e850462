"""Requests, timed from the kernel's counters of a local server's connections. No byte of their text is seen."""
