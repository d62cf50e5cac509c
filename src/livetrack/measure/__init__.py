"""Measurements on pixels: image quality, fluorescence of each cell and field thumbnails."""
