"""The mathematics, usable without the daemon: arrays in, arrays out."""
