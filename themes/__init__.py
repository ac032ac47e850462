"""Colour roles, glyph sets and YAML themes."""
