"""The `recommender` kind: predicted ratings and top-N lists from ratings, clicks and a catalogue."""
