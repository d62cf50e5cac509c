"""Adaptation to a laboratory's images. Only `train` and `embedding` need PyTorch."""
