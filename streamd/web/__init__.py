"""The query API, the probes, the metrics endpoint and the status page."""
