"""Checkpoints: tensors and plain data, enough to predict with and safe to open."""
