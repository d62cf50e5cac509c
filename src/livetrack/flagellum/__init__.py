"""Tracing of flagella, and measurement of their waveforms."""
