"""One module for each command, and the table that lists them."""
