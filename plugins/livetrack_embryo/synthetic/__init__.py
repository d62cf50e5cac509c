"""Synthetic embryo images with masks, since no open data set has masks."""
