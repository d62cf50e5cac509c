"""The desktop application. It accesses a live run only through `livetrack.stream`."""
