"""A simulated engine and GPU. Its arithmetic is its own, so that it can check the monitor's."""
