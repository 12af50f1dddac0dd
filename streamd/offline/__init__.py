"""Drives a task from a file or a topic's history, touching no stored state."""
