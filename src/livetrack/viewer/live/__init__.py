"""The page that displays and controls a live run, and its panels."""
