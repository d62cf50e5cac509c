"""Checks of a computer and a microscope, before a sample is used."""
