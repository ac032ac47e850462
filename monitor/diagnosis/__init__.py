"""Why the server is slow, and what to change. Pure, like the analysis."""
