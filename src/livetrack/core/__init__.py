"""Data types and infrastructure that every layer may import."""
