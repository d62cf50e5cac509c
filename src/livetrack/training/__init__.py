"""Training of the whole-cell network. Only `model`, `fitting` and `recipe` import PyTorch."""
