"""A generated study for the demo and the tests."""
