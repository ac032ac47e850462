"""Standard output, standard error and the terminal."""
