"""Behavioural measures from events: beats, bouts, time budgets and times of day."""
