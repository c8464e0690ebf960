"""Decoding network outputs into events, calls and boxes."""
