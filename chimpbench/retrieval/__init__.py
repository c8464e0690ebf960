"""Stored embeddings, and ranking them by similarity. This imports no torch."""
