"""Readers and writers of bounding-box and polygon annotations, one module per format."""
