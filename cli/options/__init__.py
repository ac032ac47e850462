"""The settings, and the flags, variables and config file that give them."""
