"""The records that collectors produce. No I/O here, so the pure analysis may import them."""
