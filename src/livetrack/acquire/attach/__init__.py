"""Acquisition from a Micro-Manager core that another program has loaded and continues to use."""
