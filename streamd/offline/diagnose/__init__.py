"""`streamd diagnose`: batch fits to a file, to choose λ and the degree, and to tell bias from variance."""
