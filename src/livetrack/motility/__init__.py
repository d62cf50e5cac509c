"""Kinematics, motility grades and sample statistics, computed from tracks."""
