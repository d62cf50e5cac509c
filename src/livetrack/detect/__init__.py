"""Detection of heads in a frame, and classification of their tracks as cells or debris."""
