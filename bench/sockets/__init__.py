"""The socket source, measured against a client's own stopwatch."""
