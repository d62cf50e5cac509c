"""Rendered smears with exact masks, for training and for tests."""
