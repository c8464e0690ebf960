"""Readers and writers of event annotations (labelled time intervals), one module per format."""
