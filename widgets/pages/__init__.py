"""One file for each screen. A page is a function from the view and a size to rows of text."""
