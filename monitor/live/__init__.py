"""The threads that poll, and the session that ticks."""
