"""Analysis of one frame after another: the pipeline, its preset and its result."""
