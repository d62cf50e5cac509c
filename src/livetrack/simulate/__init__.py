"""A simulated sperm sample with known ground truth."""
