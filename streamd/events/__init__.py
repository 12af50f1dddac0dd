"""Bytes or file rows in, typed columns out."""
