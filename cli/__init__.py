"""Arguments, configuration and one small module per command."""
