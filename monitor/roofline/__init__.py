"""Bytes read in a step, the speed that memory bandwidth allows, and how near a server comes."""
