"""Turns a probe's timed replies into speeds and judgements."""
