"""Sends calibrated prompts and times the replies."""
