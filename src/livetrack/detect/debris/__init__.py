"""The debris model: a small network that scores the shape of single tracked objects."""
