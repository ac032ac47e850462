"""One file for each rule, with its advice and its explanation. `table.py` lists them, root causes first."""
