"""Tumbling windows of event time: raw events in, one vector per key and window out."""
