"""Scoring of tracks against ground truth."""
