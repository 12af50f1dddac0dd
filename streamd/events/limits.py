"""The most that input may be. Each limit is far above real use; past one, the record or event is rejected."""

RECORD_BYTES = 16 << 20
EXPANDED_BYTES = 256 << 20
"""Of one record, once it is decompressed and each of its events has a copy of what they share."""
EVENTS_PER_RECORD = 100_000
"""After any fan-out."""
BATCH_BYTES = 64 << 20
"""Once a batch's records have expanded to this, the rest wait for the next batch. Nothing is rejected."""
NESTING = 64
"""Of a value that is kept whole. Parsers give up on any record that nests several hundred deep."""
ID_BYTES = 4096
"""Of a key, id, category or label."""
MAGNITUDE = 1e100
"""Of a number: sums of squares, and products of three, stay finite."""

TOO_LARGE = f"the record is larger than {RECORD_BYTES >> 20} MiB"
TOO_MANY_EVENTS = f"the record holds more than {EVENTS_PER_RECORD} events"
TOO_LARGE_EXPANDED = f"the record expands to more than {EXPANDED_BYTES >> 20} MiB"
