"""The pages and forms of a laboratory's samples, which display and call `livetrack.lab`."""
