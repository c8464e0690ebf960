"""Output directories: their identity, their record and their lock."""
