"""A detector that runs a network on every frame, and StrongSORT association by appearance."""

from pathlib import Path

WEIGHTS = Path(__file__).with_name("weights")
"""Directory of the shipped embedding."""
HEAD_PX = 9.0
"""Head length in the input images of the networks that this plugin trains."""
NEUTRAL_HEAD_SCORE = 0.3
"""Head score of the whole-cell network at which recall and precision are about equal."""
