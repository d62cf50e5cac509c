"""The run directory, which stores a live run. docs/reference/run-format.md specifies the format."""
