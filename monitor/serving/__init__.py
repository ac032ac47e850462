"""Turns an engine's counters into rates, latencies and shares."""
