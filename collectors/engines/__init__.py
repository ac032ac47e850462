"""One adapter per inference engine. Nothing outside this package branches on an engine's name."""
