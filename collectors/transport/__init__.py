"""Addresses, HTTP, and the formats in which servers reply."""
