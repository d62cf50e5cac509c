"""The whole-cell network, which finds heads, their directions and tails in single images."""
