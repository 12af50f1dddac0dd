"""streamd learns from Kafka streams as they flow."""
