"""Acquisition through Micro-Manager's core."""
