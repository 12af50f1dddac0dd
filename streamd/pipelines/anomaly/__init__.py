"""Anomaly detection: a density per key, a threshold on it, and incidents."""
