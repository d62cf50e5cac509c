"""Acquisition of frames from microscopes, other programs and files."""
