"""The recommender's mathematics. Users and items are row numbers here, and -1 is one that was never seen."""
