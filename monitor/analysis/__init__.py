"""Pure arithmetic on readings: no clock and no I/O, so live runs, replays and tests agree."""
