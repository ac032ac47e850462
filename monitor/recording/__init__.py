"""Recordings: all that the analysis saw, so that it can see it again. See docs/reference/recording-format.md."""
