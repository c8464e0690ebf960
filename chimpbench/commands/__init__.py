"""One module for each command. Each composes its config, calls the library and prints the result."""
