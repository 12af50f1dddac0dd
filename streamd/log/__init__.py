"""Where records live: Kafka, or an embedded SQLite log, behind one protocol."""
