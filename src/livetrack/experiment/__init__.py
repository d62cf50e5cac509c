"""Experiments on wells: their description, progress and results. `daemon.experiment` runs them."""
