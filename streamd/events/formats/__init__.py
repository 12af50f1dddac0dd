"""One module per format. Each turns a record's bytes into plain dicts, or an Arrow table."""
