"""Training of the shipped debris model."""
