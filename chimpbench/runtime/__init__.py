"""Devices, precision and parallel execution."""
