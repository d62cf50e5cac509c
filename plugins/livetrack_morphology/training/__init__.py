"""Training on labelled crops. Only the network needs PyTorch."""
