"""The signs of a fault. Each module keeps one sign's state, weighs an event by it, and learns.

A sign's strength is above 1 where it is anomalous.
"""
