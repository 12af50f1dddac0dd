"""Measures streamd through its own commands, beside what users would otherwise run."""
