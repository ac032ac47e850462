"""One file for each page, and one row in `table.py`."""
