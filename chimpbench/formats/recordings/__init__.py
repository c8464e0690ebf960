"""Readers of labels that apply to a whole recording: a clip or an image."""
