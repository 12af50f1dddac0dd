"""The `regression` and `classification` kinds."""
