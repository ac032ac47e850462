"""Builds sessions, recorders and limits from the settings."""
