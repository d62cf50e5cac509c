"""Acquisition from a directory into which another program saves images."""
