"""The study, a directory of tables that every command reads and writes, with its validation and splits."""
