"""Recordings: all that the analysis saw, so that it can see it again. docs/recording-format.md has the format."""
