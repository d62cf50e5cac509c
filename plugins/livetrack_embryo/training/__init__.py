"""Training of the segmentation networks, which needs PyTorch."""
