"""What each figure and finding means."""
