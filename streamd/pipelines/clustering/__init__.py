"""Segments: periodic PCA, then k-means on the projection."""
