"""Faster forms of trained networks, for inference only."""
