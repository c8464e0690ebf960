"""Settings that are derived from the training split. Nothing here imports torch."""
