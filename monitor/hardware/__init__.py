"""Turns hardware readings into each server's devices, host and throttling."""
