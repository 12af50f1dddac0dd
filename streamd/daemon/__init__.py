"""Drives tasks from a log."""
