"""A log in one SQLite file, which needs no server and which several processes can use at once."""
