"""Numbers, statistics and sections of text, with no knowledge of servers."""
