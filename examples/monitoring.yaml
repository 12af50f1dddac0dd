# See docs/guides/monitoring.md.
name: monitoring
pipelines:
  hosts:
    kind: anomaly
    topic: metrics
    key: host
    time: ts
    features: [requests, cpu, latency_ms]
    labels: {severity: page}
