"""Reduces a model, however it is described, to the bytes and arithmetic of a forward pass."""
