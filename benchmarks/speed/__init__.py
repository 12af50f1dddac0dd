"""streamd beside what users would otherwise run, on real Kafka. docs/performance.md gives the method."""
