"""What the rules remember from one tick to the next."""
