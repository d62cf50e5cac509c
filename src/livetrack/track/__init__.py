"""Tracking: link detections across frames, and monitor the field of view."""
