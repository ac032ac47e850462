"""One file per panel. A panel is a function from a view and a size to rows of text."""
