"""Each rule is a pure function from a `Case` to an `Outcome`. `table.py` lists them, root causes first."""
