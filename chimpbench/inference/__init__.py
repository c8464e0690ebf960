"""Running a checkpoint over recordings, and writing a prediction study."""
