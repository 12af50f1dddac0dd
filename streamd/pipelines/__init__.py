"""One package per kind of pipeline: its settings, its model and its queries."""
