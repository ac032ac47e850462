"""The types that every view shares, and the table of figures."""
